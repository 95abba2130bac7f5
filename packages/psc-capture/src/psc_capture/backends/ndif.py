"""Sends work to NDIF, with the deadline, retries and errors that nnsight leaves to its caller."""

import json
import re
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from pathlib import Path
from threading import Thread
from typing import Any

import httpx
import nnsight
import tenacity
import websocket
from nnsight.intervention.backends.local import LocalSimulationBackend
from nnsight.intervention.backends.remote import RemoteBackend, RemoteError
from nnsight.util import to_import_path

from psc_capture import engine, tracing
from psc_capture.tracing.passes import run_on_host
from psc_core import ModelSpec, PscError
from psc_core.internal import is_out_of_memory
from psc_core.kit import first_line, note

_ATTEMPTS = 4
_WAIT = tenacity.wait_exponential(exp_base=4)
"""1, 4 and then 16 seconds."""
_NOT_DEPLOYED = re.compile(r"Error (provisioning|starting) model|Could not deploy")
_TRY_LATER = re.compile(
    r"Replica was evicted|Error submitting request|preempted|Critical server error"
)
# A socket that the host closes politely yields an empty message, which fails to parse.
_TRANSPORT_ERRORS = (OSError, ValueError, httpx.HTTPError, websocket.WebSocketException)


class NotDeployedError(PscError):
    """The host does not run this model, at this revision, and could not start it."""


class Host:
    """NDIF's host, which is asked for the model at `commit`. With None, it chooses the revision."""

    def __init__(self, envoy: Any, spec: ModelSpec, commit: str | None) -> None:
        # Unregistered, these packages would be sent by name, and the host does not have them.
        nnsight.register(engine)
        nnsight.register(tracing)
        self._envoy = envoy
        self._spec = spec
        self._commit = commit

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call `function(envoy, *arguments)` there."""
        if self._spec.remote == "local":
            backend = LocalSimulationBackend(self._envoy)
        else:
            timeout = self._spec.remote_timeout
            backend = _RetryingBackend(self._model_key(), self._envoy.peft, timeout)
        return run_on_host(self._envoy, backend, function, arguments)

    def _model_key(self) -> str:
        envoy = self._envoy
        if Path(envoy.repo_id).is_dir():
            # nnsight would look a folder up on the hub. A host of your own may well have it.
            class_path = to_import_path(type(envoy))
            description = {"repo_id": envoy.repo_id, "revision": None, "task": envoy.task}
        else:
            class_path, _, as_json = envoy.to_model_key().partition(":")
            description = json.loads(as_json) | {"revision": self._commit}
        return f"{class_path}:{json.dumps(description)}"


class _RetryingBackend(RemoteBackend):
    """nnsight's client for NDIF, made to try again after a transient fault, until a deadline."""

    def __init__(self, model_key: str, adapter: str | None, timeout: float) -> None:
        super().__init__(model_key, env={"peft": adapter} if adapter else None)
        self.verbose = False
        self.display.enabled = False
        self._timeout = timeout
        self._latest_status = "no word yet"

    def note(self, response: Any) -> bool:
        """nnsight calls this with each message of the host's."""
        description = first_line(Exception(response.description))
        self._latest_status = f"{response.status.value.lower()}: {description}"
        return super().note(response)

    def request(self, request: Any, tracer: Any) -> Any:
        deadline = time.monotonic() + self._timeout
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_transient),
            wait=_WAIT,
            stop=tenacity.stop_after_attempt(_ATTEMPTS) | tenacity.stop_before_delay(self._timeout),
            before_sleep=self._announce_retry,
            reraise=True,
        )
        try:
            return retrying(self._attempt, request, tracer, deadline)
        except PscError:
            raise
        except Exception as error:
            raise self._explained(error) from error

    def _attempt(self, request: Any, tracer: Any, deadline: float) -> Any:
        """One request, in a thread that can be left behind: nnsight's sockets wait for ever."""
        future: Future[Any] = Future()

        def send() -> None:
            try:
                future.set_result(RemoteBackend.request(self, request, tracer))
            except Exception as error:
                future.set_exception(error)

        Thread(target=send, daemon=True).start()
        finished, _ = wait([future], timeout=max(0, deadline - time.monotonic()))
        if not finished:
            raise PscError(
                f"{self.host} gave no result within {self._timeout:g} s ({self._latest_status}).\n"
                "Finished parts are kept: run again, perhaps with a longer --remote-timeout."
            )
        return future.result()

    def _announce_retry(self, state: Any) -> None:
        reason = first_line(state.outcome.exception())
        note(f"{self.host}: {reason}. Trying again in {state.upcoming_sleep:g} s.")

    def _explained(self, error: BaseException) -> Exception:
        """What to raise in the error's place. A `MemoryError` has the request cut in half."""
        reason = first_line(error)
        is_hosts_traceback = isinstance(error, RemoteError) and error.__cause__ is None
        if is_hosts_traceback:
            lines = str(error).strip().splitlines()
            if lines:
                reason = lines[-1][:300]
            if is_out_of_memory(error) or "execution timeout" in reason:
                return MemoryError(reason)
            if "FloatingPointError" in reason:
                return FloatingPointError(reason)
            if _NOT_DEPLOYED.search(str(error)):
                return NotDeployedError(
                    f"{self.host} could not start the model: {first_line(error)}\n"
                    "`nnsight.status()` lists the models that are deployed there."
                )
        status = _http_status(error)
        if status == 413:
            return MemoryError(reason)
        if status in (401, 403) or "API key" in reason:
            return PscError(f"{self.host} refused the request: {reason}\nSet NDIF_API_KEY.")
        return PscError(f"The request to {self.host} failed: {reason}")


def _http_status(error: BaseException) -> int | None:
    cause = error.__cause__ or error
    if isinstance(cause, httpx.HTTPStatusError):
        return cause.response.status_code
    if isinstance(cause, websocket.WebSocketBadStatusException):
        return cause.status_code
    return None


def _is_transient(error: BaseException) -> bool:
    """Whether the fault is in the transport or a busy server, so that trying again may help."""
    if isinstance(error, PscError):
        return False
    if isinstance(error, RemoteError) and _TRY_LATER.search(str(error)):
        return True
    status = _http_status(error)
    if status:
        return status == 429 or status >= 500
    return isinstance(error.__cause__ or error, _TRANSPORT_ERRORS)
