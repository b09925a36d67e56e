"""What `POST /answer` takes and gives: reading a request, and describing both in OpenAPI."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from msmrc_jax.answer import Span
from msmrc_jax.dataset.reading import Fault
from msmrc_jax.errors import InputError
from msmrc_jax.example import Example
from msmrc_jax.formats import json_text
from msmrc_jax.formats.names import Columns
from msmrc_jax.formats.records import example_fields, id_of, question_fields


class CallSettings(BaseModel, frozen=True):
    """The keywords of `Reader.answer_batch`. Questions with the same ones can share a batch."""

    abstain: bool = Field(default=True, description="False always gives the best answer there is")
    abstain_threshold: float | None = Field(default=None, ge=0, le=1, description="The least score")
    # Each alternative is composed on a thread that clients share, hence the limit.
    top_k: int | None = Field(default=None, ge=1, le=100, description="The most answers to give")

    def updated(self, values: Mapping[str, Any]) -> "CallSettings":
        """Returns these settings, overruled by any that `values` holds."""
        given = {name: own if values.get(name) is None else values[name] for name, own in self}
        try:
            return CallSettings(**given)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(first["msg"].replace("Input", str(first["loc"][0]))) from None


class Call(NamedTuple):
    """One question, and how to answer it."""

    example: Example
    settings: CallSettings
    number: int  # Of its record in the request, from 1.


def query_settings(query: Mapping[str, str], abstain: bool) -> CallSettings:
    """Reads a URL's parameters. A misspelt one is refused, since it would change nothing."""
    names = CallSettings.model_fields.keys()
    if unknown := query.keys() - names:
        raise InputError(f"there is no setting {min(unknown)!r}; use {', '.join(names)}")
    return CallSettings(abstain=abstain).updated(query)


def parse_body(body: bytes) -> Any:
    try:
        text = body.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"the body is not UTF-8, at byte {error.start}") from None
    return json_text.parse(text, advice="send one record, or a list of them")


def read_record(
    record: Any, number: int, columns: Columns, settings: CallSettings, has_documents: bool
) -> Call | Fault:
    """Reads a record as `msmrc answer` or `ask` does. `number`, from 1, stands in for an id."""
    fields = question_fields if has_documents else example_fields
    try:
        example = Example(**fields(record, columns, default_id=number))
        return Call(example, settings.updated(record), number)
    except InputError as error:
        record_id = id_of(record, columns)
        return Fault(number if record_id is None else record_id, f"record {number}: {error}")


# The rest is for OpenAPI, and validates nothing.
class Passage(BaseModel):
    text: str
    id: Any = None


class Record(CallSettings, frozen=True):
    question: str
    passages: str | Passage | list[str | Passage]
    id: Any = None
    style: Literal["short", "long"] | None = None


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


class Question(CallSettings, frozen=True):
    question: str
    id: Any = None


class MarkedQuote(BaseModel):
    text: str
    file: str
    headings: list[str]
    line: int | None = None
    page: int | None = None
    marks: list[tuple[int, int]] = []


class QuotedResult(BaseModel):
    id: Any
    question: str = ""
    answer: str | None
    confidence: float
    quotes: list[MarkedQuote] = []
    error: str | None = None


class Error(BaseModel):
    error: str


def describe_answer(openapi: dict[str, Any], has_documents: bool) -> None:
    """Adds the parameters and bodies of `/answer`, which reads its request by itself."""
    components = openapi.setdefault("components", {}).setdefault("schemas", {})

    def body(description: str, kind: Any) -> dict[str, Any]:
        schema = TypeAdapter(kind).json_schema(ref_template="#/components/schemas/{model}")
        components.update(schema.pop("$defs", {}))
        return {"description": description, "content": {"application/json": {"schema": schema}}}

    records: Any = Question | list[Question] if has_documents else Record | list[Record]
    results: Any = QuotedResult | list[QuotedResult] if has_documents else Result | list[Result]
    settings = CallSettings.model_json_schema()["properties"]
    openapi["paths"]["/answer"]["post"] |= {
        "parameters": [{"name": key, "in": "query", "schema": settings[key]} for key in settings],
        "requestBody": body("One record, or a list", records) | {"required": True},
        "responses": {
            "200": body("In a list, a record that failed has `error`", results),
            "default": body("The cause. After 429 or 503, wait `Retry-After` seconds", Error),
        },
    }
