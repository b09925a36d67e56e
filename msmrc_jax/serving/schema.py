"""The OpenAPI description of `POST /answer`. It validates nothing: `records` does that."""

from typing import Any

from msmrc_jax.serving.records import SETTING_KEYS

Schema = dict[str, Any]

_TEXT = {"type": "string"}
_NUMBER = {"type": "number"}
_INTEGER = {"type": "integer"}
_ID = {"description": "Any JSON value"}
_SETTINGS = {"abstain": {"type": "boolean"}, "abstain_threshold": _NUMBER, "top_k": _INTEGER}


def _list_of(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def _object(required: Schema, **optional: Schema) -> Schema:
    return {"type": "object", "properties": required | optional, "required": list(required)}


def _one_or_list(item: Schema) -> Schema:
    return {"anyOf": [item, _list_of(item)]}


def _json(description: str, schema: Schema) -> Schema:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


_PASSAGE = {"anyOf": [_TEXT, _object({"text": _TEXT}, id=_ID)]}
_RECORD = _object({"question": _TEXT, "passages": _one_or_list(_PASSAGE)}, id=_ID, **_SETTINGS)
_SPAN = _object(
    {"passage": _INTEGER, "start": _INTEGER, "end": _INTEGER, "text": _TEXT, "score": _NUMBER},
    passage_id=_ID,
    metadata={"type": "object"},
)
_ANSWER = _object(
    {
        "id": _ID,
        "answer": {"type": ["string", "null"]},
        "score": _NUMBER,
        "confidence": _NUMBER,
        "warnings": _list_of(_TEXT),
        "spans": _list_of(_SPAN),
        "relevance": _list_of({"type": ["number", "null"]}),
        "alternatives": _list_of(
            _object({"answer": _TEXT, "confidence": _NUMBER, "spans": _list_of(_SPAN)})
        ),
    },
    parts=_list_of({"type": "object"}),
    reason=_TEXT,
    error=_TEXT,
)
_ERRORS = {
    400: "The body is not JSON, or a setting in the URL is wrong",
    401: "The API key is missing or wrong",
    408: "The body took too long to arrive",
    413: "The body or the list is too large",
    422: "The one record can't be read",
    429: "The queue is full. Try again after `Retry-After` seconds",
    500: "The model failed on the one record",
    503: "The model is warming up. Try again after `Retry-After` seconds",
}

ANSWER_OPERATION = {
    "summary": "Answer one record, or a list of them",
    "parameters": [
        {"name": name, "in": "query", "schema": _SETTINGS[name], "description": key.meaning}
        for name, key in SETTING_KEYS.items()
    ],
    "requestBody": {"required": True, **_json("As `msmrc answer` reads", _one_or_list(_RECORD))},
    "responses": {
        "200": _json("In a list, a record that failed has `error`", _one_or_list(_ANSWER)),
        **{str(code): _json(text, _object({"error": _TEXT})) for code, text in _ERRORS.items()},
    },
}
