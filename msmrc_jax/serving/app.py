"""The routes of `msmrc serve`."""

import asyncio
import dataclasses
import hmac
import importlib.resources
import json
from collections.abc import Mapping
from typing import Any

import prometheus_client
from fastapi import Depends, FastAPI, Request, Response
from fastapi.security import HTTPBearer
from starlette.requests import ClientDisconnect

from msmrc_jax import __version__
from msmrc_jax.answer import Answer
from msmrc_jax.dataset.reading import Fault
from msmrc_jax.errors import InputError
from msmrc_jax.formats.names import Columns
from msmrc_jax.serving import records
from msmrc_jax.serving.batcher import Batcher, Unavailable
from msmrc_jax.serving.metrics import Metrics
from msmrc_jax.serving.records import Call, CallSettings
from msmrc_jax.serving.schema import describe_answer

# Without a limit, a client that stalls in its body would keep the server from stopping.
BODY_SECONDS = 60
_RETRY_SOON = {"Retry-After": "1"}
_PAGE_FILES = {"/": ("page.html", "text/html"), "/page.js": ("page.js", "text/javascript")}
_PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline';"
    " img-src data:"
)


@dataclasses.dataclass(frozen=True)
class Options:
    """`defaults` are the settings of a call that gives none. An empty `api_key` admits anyone."""

    max_body_bytes: int
    api_key: str = dataclasses.field(default="", repr=False)
    columns: Columns = dataclasses.field(default_factory=dict)
    defaults: CallSettings = dataclasses.field(default_factory=CallSettings)


class Refusal(Exception):
    """Ends a request with this status, before any of its questions is accepted."""

    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        self.response = _json_response({"error": message}, status, headers)


def create_app(batcher: Batcher, metrics: Metrics, options: Options) -> FastAPI:
    # FastAPI's pages of documentation load their scripts from the network.
    app = FastAPI(title="msmrc_jax", version=__version__, docs_url=None, redoc_url=None)
    metrics.waiting.set_function(lambda: batcher.waiting)
    # This only tells OpenAPI of the key.
    security = [Depends(HTTPBearer(auto_error=False))] if options.api_key else []

    @app.post("/answer", summary="Answer one record, or a list of them", dependencies=security)
    async def answer(request: Request) -> Response:
        with metrics.seconds.time():
            try:
                response = await _answer(request, batcher, metrics, options)
            except Refusal as refusal:
                response = refusal.response
            except ClientDisconnect:
                response = Response(status_code=499)  # nginx's status. Only /metrics sees it.
        metrics.requests.labels(response.status_code).inc()
        return response

    @app.get("/health", summary="200 once the model is warm, and 503 before")
    async def health() -> Response:
        if batcher.is_ready:
            return _json_response({"status": "ready"})
        return _json_response({"status": "warming up"}, 503, _RETRY_SOON)

    @app.get("/metrics", summary="Counters and timings, for Prometheus", response_class=Response)
    async def prometheus() -> Response:
        text = prometheus_client.generate_latest(metrics.registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    async def page(request: Request) -> Response:
        name, media_type = _PAGE_FILES[request.scope["path"]]
        content = importlib.resources.files("msmrc_jax.serving").joinpath(name).read_bytes()
        return Response(content, 200, {"Content-Security-Policy": _PAGE_POLICY}, media_type)

    for path in _PAGE_FILES:
        app.add_route(path, page)
    describe_answer(app.openapi())  # FastAPI keeps this dict, and serves it.
    return app


async def _answer(
    request: Request, batcher: Batcher, metrics: Metrics, options: Options
) -> Response:
    _check_key(request, options.api_key)
    try:
        settings = records.query_settings(request.query_params, options.defaults)
        body = records.parse_body(await _read_body(request, options.max_body_bytes))
    except InputError as error:
        raise Refusal(400, str(error)) from None
    is_list = isinstance(body, list)
    if is_list and len(body) > batcher.max_queue:
        raise Refusal(413, f"the list has {len(body):,} records, over {batcher.max_queue:,}")
    items = [
        records.read_record(record, number, options.columns, settings)
        for number, record in enumerate(body if is_list else [body], 1)
    ]

    calls = [item for item in items if isinstance(item, Call)]
    outcomes = iter(await _outcomes(request, batcher, calls) if calls else [])
    results = [
        _result(item, number, next(outcomes)) if isinstance(item, Call) else (item, 422)
        for number, item in enumerate(items, 1)
    ]
    for result, _ in results:
        if isinstance(result, Fault):
            metrics.questions.labels("failed").inc()
        else:
            metrics.questions.labels("abstained" if result.text is None else "answered").inc()
    if is_list:
        return _json_response([result.to_dict() for result, _ in results])
    ((result, status),) = results
    return _json_response(result.to_dict(), status)


def _result(call: Call, number: int, outcome: Answer | BaseException) -> tuple[Answer | Fault, int]:
    """One record's result, and the status of a request that had no other record."""
    if isinstance(outcome, Answer):
        return outcome, 200
    assert call.example.id is not None
    if isinstance(outcome, InputError):
        return Fault(call.example.id, f"record {number}: {outcome}"), 422
    message = f"record {number}: the model failed with {type(outcome).__name__}"
    return Fault(call.example.id, message), 500


def _check_key(request: Request, api_key: str) -> None:
    if not api_key:
        return
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    given = token.strip() if scheme.lower() == "bearer" else request.headers.get("x-api-key", "")
    if not hmac.compare_digest(given.encode("latin-1"), api_key.encode()):
        message = "send the API key, as the header `Authorization: Bearer KEY`"
        raise Refusal(401, message, {"WWW-Authenticate": "Bearer"})


async def _read_body(request: Request, limit: int) -> bytes:
    """A body that declares too great a length is not read at all."""
    too_large = f"the body is larger than the limit of {limit:,} bytes"
    if int(request.headers.get("content-length", 0)) > limit:
        raise Refusal(413, too_large)
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for block in request.stream():
                body += block
                if len(body) > limit:
                    raise Refusal(413, too_large)
    except TimeoutError:
        message = f"the body did not arrive within {BODY_SECONDS} seconds"
        raise Refusal(408, message, {"Connection": "close"}) from None
    return bytes(body)


async def _outcomes(
    request: Request, batcher: Batcher, calls: list[Call]
) -> list[Answer | BaseException]:
    """Each call's answer or error. If the client goes, those still in the queue are dropped."""
    try:
        futures = batcher.submit(calls)
    except Unavailable as error:
        raise Refusal(429 if batcher.is_ready else 503, str(error), _RETRY_SOON) from None
    outcomes = asyncio.gather(*map(asyncio.wrap_future, futures), return_exceptions=True)
    # Once the body has been read, the only message left is that the client has gone.
    disconnection = asyncio.ensure_future(request.receive())
    awaited: list[asyncio.Future[Any]] = [outcomes, disconnection]
    await asyncio.wait(awaited, return_when=asyncio.FIRST_COMPLETED)
    disconnection.cancel()
    if not outcomes.done():
        for future in futures:
            future.cancel()
        raise ClientDisconnect
    return outcomes.result()


def _json_response(
    value: Any, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    # Escaping all but ASCII lets a message quote any text, even half of a surrogate pair.
    return Response(json.dumps(value), status, headers, media_type="application/json")
