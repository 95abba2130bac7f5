"""Sends hosted code to NDIF, with the deadline, retries and errors that nnsight leaves to us."""

import json
import re
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from threading import Thread
from typing import Any

import httpx
import nnsight
import websocket
from nnsight.intervention.backends.local import LocalSimulationBackend
from nnsight.intervention.backends.remote import RemoteBackend, RemoteError
from nnsight.util import to_import_path

from psc_capture.model import hosted
from psc_capture.model.hosted.traces import run_on_host
from psc_core import ModelSpec, PscError
from psc_core.kit import first_line, is_out_of_memory, note

_PAUSES = (1, 4, 16)
"""Seconds to wait before each further attempt."""
_NOT_DEPLOYED = re.compile(r"Error (provisioning|starting) model|Could not deploy")
_TRY_LATER = re.compile(
    r"Replica was evicted|Error submitting request|preempted|Critical server error"
)


class NotDeployedError(PscError):
    """The host does not run this model, at this revision, and could not start it."""


class Host:
    """The host is asked for the model at `commit`. With None, it chooses the revision itself."""

    def __init__(self, model: Any, spec: ModelSpec, commit: str | None) -> None:
        nnsight.register(hosted)  # Else it is sent by name, and the host does not have it.
        self._model, self._spec, self._commit = model, spec, commit

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if self._spec.remote == "local":
            backend = LocalSimulationBackend(self._model)
        else:
            backend = _Backend(self._key(), self._model.peft, self._spec.remote_timeout)
        return run_on_host(self._model, backend, function, arguments)

    def _key(self) -> str:
        model = self._model
        if Path(model.repo_id).is_dir():
            # nnsight would look a folder up on the hub. A host of your own may well have it.
            kind = to_import_path(type(model))
            described = {"repo_id": model.repo_id, "revision": None, "task": model.task}
        else:
            kind, _, text = model.to_model_key().partition(":")
            described = json.loads(text) | {"revision": self._commit}
        return f"{kind}:{json.dumps(described)}"


class _Backend(RemoteBackend):
    def __init__(self, model_key: str, adapter: str | None, timeout: float) -> None:
        super().__init__(model_key, env={"peft": adapter} if adapter else None)
        self._last = "no word yet"
        self.display.enabled = self.verbose = False
        self._timeout = timeout

    def note(self, response: Any) -> bool:
        self._last = (
            f"{response.status.value.lower()}: {first_line(Exception(response.description))}"
        )
        return super().note(response)

    def request(self, request: Any, tracer: Any) -> Any:
        deadline = time.monotonic() + self._timeout
        for pause in (*_PAUSES, None):
            attempt = self._start(request, tracer)
            try:
                error = attempt.exception(max(0, deadline - time.monotonic()))
            except TimeoutError:
                raise PscError(
                    f"{self.host} gave no result within {self._timeout:g} s ({self._last}).\n"
                    "Finished parts are kept: run again, perhaps with a longer --remote-timeout."
                ) from None
            if error is None:
                return attempt.result()
            if not _passing(error) or pause is None or time.monotonic() + pause > deadline:
                raise self._explained(error) from error
            note(f"{self.host}: {first_line(error)}. Trying again in {pause} s.")
            time.sleep(pause)

    def _start(self, request: Any, tracer: Any) -> Future[Any]:
        """In a thread that can be left behind, since nnsight's sockets wait for ever."""
        future: Future[Any] = Future()

        def attempt() -> None:
            try:
                future.set_result(RemoteBackend.request(self, request, tracer))
            except Exception as error:
                future.set_exception(error)

        Thread(target=attempt, daemon=True).start()
        return future

    def _explained(self, error: BaseException) -> Exception:
        """A `MemoryError` stands for any request that was too large, and has it cut in half."""
        reason = first_line(error)
        if isinstance(error, RemoteError) and error.__cause__ is None:  # A traceback from the host.
            reason = (str(error).strip().splitlines() or [reason])[-1][:300]
            if is_out_of_memory(error):
                return MemoryError(reason)
            if "FloatingPointError" in reason:
                return FloatingPointError(reason)
            if "execution timeout" in reason:
                return MemoryError(reason)
            if _NOT_DEPLOYED.search(str(error)):
                return NotDeployedError(
                    f"{self.host} could not start the model: {first_line(error)}\n"
                    "`nnsight.status()` lists the models that are deployed there."
                )
        if _status(error) == 413:
            return MemoryError(reason)
        if _status(error) in (401, 403) or "API key" in reason:
            return PscError(f"{self.host} refused the request: {reason}\nSet NDIF_API_KEY.")
        return PscError(f"The request to {self.host} failed: {reason}")


def _status(error: BaseException) -> int | None:
    cause = error.__cause__ or error
    return getattr(getattr(cause, "response", cause), "status_code", None)


def _passing(error: BaseException) -> bool:
    """Whether the fault is in the transport or a busy server, so that trying again may help."""
    if isinstance(error, RemoteError) and _TRY_LATER.search(str(error)):
        return True
    if status := _status(error):
        return status == 429 or status >= 500
    # A socket that the host closes politely yields an empty message, which fails to parse.
    transport = (OSError, ValueError, httpx.HTTPError, websocket.WebSocketException)
    return isinstance(error.__cause__ or error, transport)
