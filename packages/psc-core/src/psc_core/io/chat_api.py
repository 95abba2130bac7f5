"""The client for OpenAI-compatible servers, which write texts and judge guesses."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import date
from json import JSONDecodeError
from typing import Any

from psc_core.base.errors import PscError
from psc_core.base.terminal import note

_SAMPLING_PARAMETERS = (
    "top_k",
    "top_p",
    "min_p",
    "repetition_penalty",
    "repeat_penalty",
    "repeat_last_n",
    "presence_penalty",
    "frequency_penalty",
)
"""Any complaint about one of these counts as a refusal: some servers take no neutral value."""
_PARAMETERS_THAT_WARN = ("temperature", "seed", "reasoning_effort")
"""Leaving one of these out can change the replies, so the user is told."""
_OPTIONAL_PARAMETERS = (
    *_SAMPLING_PARAMETERS,
    *_PARAMETERS_THAT_WARN,
    "max_tokens",
    "samplers",
    "chat_template_kwargs",
    "return_token_ids",
    "stop_token_ids",
    "skip_special_tokens",
)
_REFUSAL_WORDS = re.compile(
    r"unsupported|not support|unrecogni[sz]ed|unknown|unexpected|not permitted|not allowed"
    r"|extra_forbidden|extra (input|field|param|arg)",
    re.IGNORECASE,
)
_LIST_OF_ACCEPTED = re.compile(
    r"(expected one of|\b(allowed|supported) \w+s( are|:)).*", re.I | re.S
)
"""Some servers go on to list the parameters that they do take."""
_PASSING_STATUSES = (None, 408, 429, 502, 503, 504)
"""What a server answers while it starts or is busy. None is no answer at all."""
_SHORTEST_REAL_KEY = 8
_LONGEST_MESSAGE = 500


class ChatError(Exception):
    """A request that failed, after the client's retries. No text in it holds the API key."""

    def __init__(self, cause: Exception) -> None:
        super().__init__(f"{type(cause).__name__}: {_first_line_without_key(str(cause))}")
        self.status: int | None = getattr(cause, "status_code", None)
        """The HTTP status. It is None if the server did not answer."""
        self.server_message = _first_line_without_key(_server_message(cause) or str(cause))
        """The server's own words on one line, or else the client's."""


class ChatApi:
    """Asks one model of a server for completions, with the key in `OPENAI_API_KEY`.

    Models differ in the parameters that they take: reasoning models refuse `temperature`, for
    instance. A parameter that the server has refused once is left out from then on.
    """

    def __init__(self, model: str, api_base: str, *, retries: int, timeout: float) -> None:
        self.model = model
        self.root = api_base.rstrip("/").removesuffix("/v1")
        """The address under which a server has the endpoints that OpenAI's API lacks."""
        self._client_settings: dict[str, Any] = {
            "base_url": api_base,
            "max_retries": retries,
            "timeout": timeout,
        }
        self._client: Any = None
        self._refused: set[str] = set()
        self._shutdown_checked = False

    @contextmanager
    def connected(self) -> Iterator[None]:
        """Hold the connections that `complete` needs. Without them, the object can be pickled."""
        import openai  # It is slow to import, and only some packages bring it.

        key = os.environ.get("OPENAI_API_KEY") or "none"
        with openai.OpenAI(api_key=key, **self._client_settings) as client:
            self._client = client
            try:
                self._warn_of_shutdown()
                yield
            finally:
                self._client = None

    def complete(
        self,
        messages: list[Any],
        needed: Mapping[str, Sequence[str]] | None = None,
        **parameters: Any,
    ) -> Any:
        """Return openai's `ChatCompletion`, or raise `ChatError`. Threads may share the call.

        Parameters that are None are not sent. `needed` names those that may not be left out: it
        maps the advice for a user whose server refuses one to that parameter's spellings, of which
        the server has to take one.
        """

        def send(body: dict[str, Any]) -> Any:
            return self._client.chat.completions.create(
                model=self.model, messages=messages, extra_body=body
            )

        return self._send_what_is_taken(send, parameters, needed or {}, str(messages))

    def post(self, path: str, needed: Mapping[str, Sequence[str]], **parameters: Any) -> Any:
        """Like `complete`, for any endpoint. Returns the reply's JSON, or None if it is none.

        `path` follows the API's address, or is a whole address that starts with `root`.
        """

        def send(body: dict[str, Any]) -> Any:
            with suppress(JSONDecodeError, UnicodeDecodeError):
                return self._client.post(path, body=body, cast_to=object)
            return None

        return self._send_what_is_taken(send, parameters, needed, prompt="")

    def look_up(self, path: str, body: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Return the JSON of an endpoint that a server may lack, or else nothing.

        It raises `ChatError` only for a server that cannot be reached, or stays busy.
        """
        import openai

        def ask(client: Any) -> dict[str, Any]:
            try:
                if body is None:
                    reply = client.get(path, cast_to=object)
                else:
                    reply = client.post(path, body=body, cast_to=object)
            except (JSONDecodeError, UnicodeDecodeError):
                return {}
            except openai.OpenAIError as error:
                if getattr(error, "status_code", None) in _PASSING_STATUSES:
                    raise ChatError(error) from error
                return {}
            return reply if isinstance(reply, dict) else {}

        # The client would also retry the 501 with which some servers say that they lack it.
        with suppress(ChatError):
            return ask(self._client.with_options(max_retries=0))
        return ask(self._client)

    def _send_what_is_taken(
        self,
        send: Callable[[dict[str, Any]], Any],
        parameters: Mapping[str, Any],
        needed: Mapping[str, Sequence[str]],
        prompt: str,
    ) -> Any:
        import openai

        while True:
            body = self._request_body(parameters)
            self._require_needed(body, needed)
            try:
                return send(body)
            except openai.OpenAIError as error:
                refused = _refused_parameters(error, body, prompt)
                if not refused:
                    raise ChatError(error) from error
                self._leave_out(refused, needed)

    def _request_body(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        body = {}
        for name, value in parameters.items():
            if value is None:
                continue
            if name not in self._refused:
                body[name] = value
            elif name == "max_tokens":
                body["max_completion_tokens"] = value
        return body

    def _require_needed(self, body: Mapping[str, Any], needed: Mapping[str, Sequence[str]]) -> None:
        for advice, spellings in needed.items():
            if body.keys().isdisjoint(spellings):
                raise PscError(
                    f"The server refuses {spellings[0]} for {self.model}.\n"
                    f"{advice}, or choose another server."
                )

    def _leave_out(self, refused: set[str], needed: Mapping[str, Sequence[str]]) -> None:
        needed_names = {name for spellings in needed.values() for name in spellings}
        dispensable = refused - needed_names
        for name in dispensable.intersection(_PARAMETERS_THAT_WARN) - self._refused:
            note(f"Warning: {self.model} takes no {name}, so the server's own holds.")
        # The complaint may be about a pair, and then leaving out the dispensable one is enough.
        self._refused.update(dispensable or refused)

    def _warn_of_shutdown(self) -> None:
        """OpenAI lists the day on which a model is retired. Other servers need not answer."""
        if self._shutdown_checked:
            return
        self._shutdown_checked = True
        with suppress(Exception):
            impatient_client = self._client.with_options(max_retries=0, timeout=10)
            listing = impatient_client.models.retrieve(self.model)
            day = date.fromisoformat(listing.shutdown_date)
            note(
                f"Warning: {self.model} is shut down on {day}. After that, nobody can repeat this."
            )


def without_api_key(text: str) -> str:
    """Hide the key in a server's text. Servers echo it, and outputs are passed around."""
    key = os.environ.get("OPENAI_API_KEY")
    if not key:
        return text
    if len(key) >= _SHORTEST_REAL_KEY:
        return text.replace(key, "[key]")
    # A local server's key may be as short as "x", which also stands inside other words.
    return re.sub(rf"(?<!\w){re.escape(key)}(?!\w)", "[key]", text)


def _first_line_without_key(text: str) -> str:
    return without_api_key(text).strip().partition("\n")[0][:_LONGEST_MESSAGE]


def _server_message(error: Exception) -> str:
    body = getattr(error, "body", None)
    if isinstance(body, dict) and isinstance(body.get("message"), str):
        return " ".join(body["message"].split())
    return ""


def _refused_parameters(error: Exception, body: Mapping[str, Any], prompt: str) -> set[str]:
    """Return the parameters of a request that the server's error refuses."""
    if getattr(error, "status_code", None) not in (400, 422):
        return set()
    complaint = _LIST_OF_ACCEPTED.sub("", str(error))
    sent = body.keys() & _OPTIONAL_PARAMETERS
    named = {name for name in sent if re.search(rf"\b{name}\b", complaint)}
    if _REFUSAL_WORDS.search(complaint):
        return named
    # An error may quote the whole request, or the prompt, and so name what it does not refuse.
    if "max_tokens" in named:
        return set()
    return {name for name in named.intersection(_SAMPLING_PARAMETERS) if name not in prompt}
