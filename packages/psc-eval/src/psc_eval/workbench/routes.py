"""The addresses that the page uses: its files, the state, and the commands."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from psc_core import PscError
from psc_eval.workbench import bodies, limits, rollout_views
from psc_eval.workbench.limits import RefusedError
from psc_eval.workbench.workbench import Workbench

_FOLDERS = {
    "static": Path(__file__).with_name("static"),
    "report": Path(__file__).parents[1] / "report" / "templates",
}
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_LONGEST_WAIT = 20.0
_SECONDS_BETWEEN_STATES = 0.05
_JSON = TypeAdapter[Any](Any)
_INDICES = TypeAdapter(dict[str, bodies.Index])

B = TypeVar("B", bound=bodies.Body)
Endpoint = Callable[[Request], Awaitable[Response]]


def build_app(workbench: Workbench) -> Starlette:
    """Return the application. It trusts every request, so it must stand behind a `Guard`."""
    commands: dict[str, tuple[type[bodies.Body], Callable[..., Any]]] = {
        "branches": (bodies.Prompt, workbench.begin),
        "transcripts/{transcript}/open": (bodies.Writing, workbench.open_transcript),
        "branches/{branch}/edit": (bodies.Edit, workbench.edit),
        "branches/{branch}/redraw": (bodies.Redraw, workbench.redraw),
        "branches/{branch}/push": (bodies.Push, workbench.push),
        "branches/{branch}/continue": (bodies.Writing, workbench.go_on),
        "branches/{branch}/guess": (bodies.Guess, workbench.guess),
        "branches/{branch}/rollouts": (bodies.Rollouts, workbench.roll_out),
        "branches/{branch}/remove": (bodies.Body, workbench.remove),
        "jobs/{job}/stop": (bodies.Body, workbench.stop),
    }
    routes = [
        Route("/", _page),
        Route("/api/offer", _offer),
        Route("/api/state", _state),
        Route("/api/transcripts", _transcripts),
        Route("/api/corpus", _corpus),
        Route("/api/branches/{branch}/units/{unit}/rollouts", _rollouts),
        Route("/api/branches/{branch}/units/{unit}/shifts", _shifts),
    ]
    for path, (body_class, command) in commands.items():
        routes.append(Route(f"/api/{path}", _endpoint_of(body_class, command), methods=["POST"]))
    routes += [Route(f"/{name}/{{name}}", _files_of(folder)) for name, folder in _FOLDERS.items()]
    handlers = dict.fromkeys((PscError, ValidationError, HTTPException), _refusal)
    app = Starlette(routes=routes, exception_handlers=handlers)
    app.state.workbench = workbench
    return app


def _json(value: Any, status: int = 200) -> Response:
    """Unlike Starlette's own response, this writes a value that is not a number as null."""
    return Response(_JSON.dump_json(value), status, media_type="application/json")


async def _refusal(request: Request, error: Exception) -> Response:
    if isinstance(error, RefusedError):
        return _json({"error": str(error)}, error.status)
    if isinstance(error, HTTPException):
        return _json({"error": f"{error.detail}."}, error.status_code)
    if isinstance(error, ValidationError):
        return _json({"error": _first_fault(error)}, 400)
    return _json({"error": str(error)}, 400)


def _first_fault(error: ValidationError) -> str:
    fault = error.errors(include_input=False)[0]
    reason = fault["msg"].removeprefix("Value error, ")
    reason = reason[0].upper() + reason[1:]
    names = [part for part in fault["loc"] if isinstance(part, str)]
    return f"{names[-1][:40]}: {reason}." if names else f"{reason}."


def _workbench(request: Request) -> Workbench:
    return request.app.state.workbench


def _query(request: Request, query_class: type[B]) -> B:
    return query_class.model_validate(dict(request.query_params))


def _path(request: Request) -> dict[str, int]:
    """Return the numbers in a path. Starlette's own `int` fails on thousands of digits."""
    return _INDICES.validate_python(request.path_params)


def _endpoint_of(body_class: type[bodies.Body], command: Callable[..., Any]) -> Endpoint:
    async def endpoint(request: Request) -> Response:
        body = body_class.model_validate_json(await _read_body(request), strict=True)
        return _json(command(body, *_path(request).values()))

    return endpoint


async def _read_body(request: Request) -> bytes:
    # A form on another site cannot send this type.
    if request.headers.get("content-type", "").partition(";")[0].strip() != "application/json":
        raise RefusedError(415, "A command must be sent as application/json.")
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limits.BODY_BYTES:
            raise RefusedError(413, f"A request may have at most {limits.BODY_BYTES:,} bytes.")
    return bytes(body)


async def _page(request: Request) -> Response:
    return Response((_FOLDERS["static"] / "index.html").read_bytes(), media_type="text/html")


def _files_of(folder: Path) -> Endpoint:
    async def endpoint(request: Request) -> Response:
        # The name is only compared with those that are there, and never made into a path.
        for file in folder.iterdir():
            if file.name == request.path_params["name"] and file.suffix in _MEDIA_TYPES:
                return Response(file.read_bytes(), media_type=_MEDIA_TYPES[file.suffix])
        raise HTTPException(404)

    return endpoint


async def _offer(request: Request) -> Response:
    return _json(_workbench(request).offer.view())


async def _state(request: Request) -> Response:
    """Answer once the state is newer than the page's. The pause gathers tokens into one answer."""
    since = _query(request, bodies.StateQuery).since
    workbench = _workbench(request)
    deadline = time.monotonic() + _LONGEST_WAIT
    while since is not None and time.monotonic() < deadline:
        await asyncio.sleep(_SECONDS_BETWEEN_STATES)
        if workbench.board.version != since or workbench.board.is_closed:
            break
    return _json(workbench.state(since))


async def _transcripts(request: Request) -> Response:
    query = _query(request, bodies.TranscriptsQuery)
    transcripts = _workbench(request).offer.transcripts
    return _json(await run_in_threadpool(transcripts.find, query.search, query.offset))


async def _rollouts(request: Request) -> Response:
    query = _query(request, bodies.RolloutsQuery)
    workbench = _workbench(request)
    outcome = workbench.offer.outcomes.spell(query.choice)
    path = _path(request)
    card = workbench.board.card(path["branch"])
    return _json(rollout_views.samples_view(card, path["unit"], outcome))


async def _shifts(request: Request) -> Response:
    query = _query(request, bodies.ShiftsQuery)
    workbench = _workbench(request)
    outcome = workbench.offer.outcomes.spell(query.choice)
    before = workbench.board.card(query.against), query.against_unit
    path = _path(request)
    after = workbench.board.card(path["branch"]), path["unit"]
    # A plugin may take long to tell which outcomes are the same.
    return _json(await run_in_threadpool(rollout_views.shifts_view, before, after, outcome))


async def _corpus(request: Request) -> Response:
    name, content = await run_in_threadpool(_workbench(request).saver.download)
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(content, headers=headers, media_type="application/jsonl")
