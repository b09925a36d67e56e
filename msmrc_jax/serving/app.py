"""The routes of `msmrc serve`."""

import asyncio
import dataclasses
import hmac
import importlib.resources
import json
from collections.abc import Callable, Mapping
from typing import Any

import prometheus_client
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.security import HTTPBearer
from starlette.requests import ClientDisconnect

from msmrc_jax import __version__
from msmrc_jax.answer import Answer
from msmrc_jax.asking import Reply
from msmrc_jax.dataset.reading import Fault
from msmrc_jax.errors import InputError
from msmrc_jax.formats.names import Columns
from msmrc_jax.serving import records
from msmrc_jax.serving.batcher import RETRY_SOON, Batcher, ModelFault, Result
from msmrc_jax.serving.records import Call

BODY_SECONDS = 60
# A larger body is read, and its reply written, on other threads, so that the event loop stays free.
_SMALL_BODY_BYTES = 20_000
# The page sends this, since its records have our names whatever `--column` says.
_PAGE_HEADER = "x-msmrc-page"
_STATUS_OF = {Answer: 200, Reply: 200, Fault: 422, ModelFault: 500}
_PAGE_FILES = {"/": ("page.html", "text/html"), "/page.js": ("page.js", "text/javascript")}
_PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline';"
    " img-src data:"
)


@dataclasses.dataclass(frozen=True)
class Options:
    """As the flags of `msmrc serve`. An empty `api_key` admits anyone."""

    max_batch: int
    max_queue: int
    max_body_bytes: int
    api_key: str = dataclasses.field(default="", repr=False)
    columns: Columns = dataclasses.field(default_factory=dict)
    abstain: bool = True  # For a call that does not say.
    has_documents: bool = False  # Whether questions are asked of documents, and bring no passages.


def create_app(batcher: Batcher, options: Options) -> FastAPI:
    # FastAPI's pages of documentation load their scripts from the network.
    app = FastAPI(title="msmrc_jax", version=__version__, docs_url=None, redoc_url=None)
    # This only tells OpenAPI of the key.
    security = [Depends(HTTPBearer(auto_error=False))] if options.api_key else []

    @app.post("/answer", summary="Answer one record, or a list of them", dependencies=security)
    async def answer(request: Request) -> Response:
        with batcher.metrics.seconds.time():
            try:
                response = await _answer(request, batcher, options)
            except InputError as error:
                response = _as_json({"error": str(error)}, 400)
            except HTTPException as error:
                response = _as_json({"error": error.detail}, error.status_code, error.headers)
            except ClientDisconnect:
                response = Response(status_code=499)  # nginx's status. Only /metrics sees it.
            except asyncio.CancelledError:  # uvicorn has stopped waiting for this request.
                response = _as_json({"error": "the server is stopping"}, 503, RETRY_SOON)
        batcher.metrics.requests.labels(response.status_code).inc()
        return response

    @app.get("/health", summary="200 once the model is warm, and 503 before")
    async def health() -> Response:
        if batcher.is_ready:
            return _as_json({"status": "ready"})
        return _as_json({"status": "warming up"}, 503, RETRY_SOON)

    @app.get("/metrics", summary="Counters and timings, for Prometheus", response_class=Response)
    async def prometheus() -> Response:
        text = prometheus_client.generate_latest(batcher.metrics.registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    async def page(request: Request) -> Response:
        name, media_type = _PAGE_FILES[request.scope["path"]]
        content = importlib.resources.files("msmrc_jax.serving").joinpath(name).read_bytes()
        if options.has_documents:
            content = content.replace(b"<form>", b"<form data-documents>")
        return Response(content, 200, {"Content-Security-Policy": _PAGE_POLICY}, media_type)

    for path in _PAGE_FILES:
        app.add_route(path, page)
    # FastAPI keeps this dict, and serves it.
    records.describe_answer(app.openapi(), options.has_documents)
    return app


async def _answer(request: Request, batcher: Batcher, options: Options) -> Response:
    _check_key(request, options.api_key)
    settings = records.query_settings(request.query_params, options.abstain)
    columns = {} if _PAGE_HEADER in request.headers else options.columns
    content = await _read_body(request, options.max_body_bytes)
    run = _run_here if len(content) <= _SMALL_BODY_BYTES else asyncio.to_thread
    body = await run(records.parse_body, content)
    is_list = isinstance(body, list)
    if is_list and len(body) > options.max_queue:
        raise HTTPException(413, f"the list has {len(body):,} records, over {options.max_queue:,}")
    items = [
        await run(records.read_record, record, number, columns, settings, options.has_documents)
        for number, record in enumerate(body if is_list else [body], 1)
    ]

    calls = [item for item in items if isinstance(item, Call)]
    answers = iter(await _results(request, batcher, calls) if calls else [])
    results = [next(answers) if isinstance(item, Call) else item for item in items]
    for result in results:
        batcher.metrics.questions.labels(_outcome(result)).inc()
    return await run(_reply, results, is_list)


async def _run_here(function: Callable[..., Any], /, *arguments: Any) -> Any:
    return function(*arguments)


def _reply(results: list[Result], is_list: bool) -> Response:
    if is_list:
        return _as_json([result.to_dict() for result in results])
    return _as_json(results[0].to_dict(), _STATUS_OF[type(results[0])])


def _outcome(result: Result) -> str:
    if isinstance(result, Fault):
        return "failed"
    return "abstained" if result.text is None else "answered"


def _check_key(request: Request, api_key: str) -> None:
    if not api_key:
        return
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    bearer = token.strip() if scheme.lower() == "bearer" else ""
    # Either header may be a gateway's own.
    given = [bearer, request.headers.get("x-api-key", "")]
    if not any(hmac.compare_digest(key.encode("latin-1"), api_key.encode()) for key in given):
        message = "send the API key, as the header `Authorization: Bearer KEY` or `X-API-Key: KEY`"
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


async def _read_body(request: Request, limit: int) -> bytes:
    """A body that declares too great a length is not read at all."""
    too_large = f"the body is larger than the limit of {limit:,} bytes"
    if int(request.headers.get("content-length", 0)) > limit:
        raise HTTPException(413, too_large)
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for block in request.stream():
                body += block
                if len(body) > limit:
                    raise HTTPException(413, too_large)
    except TimeoutError:
        message = f"the body did not arrive within {BODY_SECONDS} seconds"
        raise HTTPException(408, message, {"Connection": "close"}) from None
    return bytes(body)


async def _results(request: Request, batcher: Batcher, calls: list[Call]) -> list[Any]:
    """Each call's answer or fault. If the client goes, the work on them ends."""
    futures = batcher.submit(calls)
    outcomes = asyncio.gather(*map(asyncio.wrap_future, futures), return_exceptions=True)
    # Once the body has been read, the only message left is that the client has gone.
    disconnection = asyncio.ensure_future(request.receive())
    awaited: list[asyncio.Future[Any]] = [outcomes, disconnection]
    try:
        done, _ = await asyncio.wait(awaited, return_when=asyncio.FIRST_COMPLETED)
    finally:
        disconnection.cancel()
        for future in futures:
            future.cancel()
    if outcomes not in done:
        raise ClientDisconnect
    return outcomes.result()


def _as_json(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    # Escaping all but ASCII lets a message quote any text, even half of a surrogate pair.
    return Response(json.dumps(value), status, headers, media_type="application/json")
