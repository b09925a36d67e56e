"""The OpenAPI description of `POST /answer`. It validates nothing: `records` does that."""

from typing import Any

from pydantic import BaseModel, TypeAdapter

from msmrc_jax.answer import Span
from msmrc_jax.serving.records import CallSettings


class Passage(BaseModel):
    text: str
    id: Any = None


class Record(CallSettings, frozen=True):
    question: str
    passages: str | Passage | list[str | Passage]
    id: Any = None


class Alternative(BaseModel):
    answer: str | None
    confidence: float
    spans: list[Span]


class Result(Alternative):
    id: Any
    score: float
    warnings: list[str]
    relevance: list[float | None]
    alternatives: list[Alternative]
    parts: list[dict[str, Any]] = []
    reason: str | None = None
    error: str | None = None


class Error(BaseModel):
    error: str


def describe_answer(openapi: dict[str, Any]) -> None:
    """Adds the parameters and bodies of `/answer`, which reads its request by itself."""
    components = openapi.setdefault("components", {}).setdefault("schemas", {})

    def body(description: str, kind: Any) -> dict[str, Any]:
        schema = TypeAdapter(kind).json_schema(ref_template="#/components/schemas/{model}")
        components.update(schema.pop("$defs", {}))
        return {"description": description, "content": {"application/json": {"schema": schema}}}

    settings = CallSettings.model_json_schema()["properties"]
    openapi["paths"]["/answer"]["post"] |= {
        "parameters": [{"name": key, "in": "query", "schema": settings[key]} for key in settings],
        "requestBody": body("As `msmrc answer` reads", Record | list[Record]) | {"required": True},
        "responses": {
            "200": body("In a list, a record that failed has `error`", Result | list[Result]),
            "default": body("The cause. After 429 or 503, wait `Retry-After` seconds", Error),
        },
    }
