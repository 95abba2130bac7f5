"""Chat completions from an OpenAI-compatible server, whichever parameters its model takes."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date
from typing import Any

from psc_core.base.errors import PscError
from psc_core.base.terminal import note

_SAMPLING = (
    "top_k",
    "top_p",
    "min_p",
    "repetition_penalty",
    "repeat_penalty",
    "repeat_last_n",
    "presence_penalty",
    "frequency_penalty",
)
"""A complaint of any kind about one of these is a refusal: some servers take no neutral value."""
_WARNED_OF = ("temperature", "seed", "reasoning_effort")
_OPTIONAL = (
    *_SAMPLING,
    *_WARNED_OF,
    "max_tokens",
    "samplers",
    "chat_template_kwargs",
    "return_token_ids",
)
_REFUSES = re.compile(
    r"unsupported|not support|unrecogni[sz]ed|unknown|unexpected|not permitted|not allowed"
    r"|extra_forbidden|extra (input|field|param|arg)",
    re.IGNORECASE,
)
_ACCEPTED_ONES = re.compile(r"(expected one of|\b(allowed|supported) \w+s( are|:)).*", re.I | re.S)
"""Some servers go on to list the parameters that they do take."""


class ChatApi:
    """Learns from a server's refusals. Reasoning models take no `temperature`, for instance."""

    def __init__(self, model: str) -> None:
        self.model, self._refused, self._asked = model, set[str](), False

    def complete(
        self,
        client: Any,
        messages: list[Any],
        needed: Mapping[str, Sequence[str]] | None = None,
        **parameters: Any,
    ) -> Any:
        """Asks through openai's `client`, without the parameters that are None or are refused.

        `needed` holds the parameters that may not be left out. Each stands with its spellings, of
        which one is enough, under the advice for a user whose server takes none.
        """
        needed = needed or {}
        needed_names = {name for spellings in needed.values() for name in spellings}
        while True:
            body = self._body(parameters)
            for advice, spellings in needed.items():
                if body.keys().isdisjoint(spellings):
                    raise PscError(
                        f"The server refuses {spellings[0]} for {self.model}.\n"
                        f"{advice}, or choose another server."
                    )
            try:
                return client.chat.completions.create(
                    model=self.model, messages=messages, extra_body=body
                )
            except Exception as error:
                refused = _refused_parameters(error, body, messages)
                if not refused:
                    raise
            # The complaint may be about a pair, of which one can be spared.
            refused = (refused - needed_names) or refused
            for name in refused.intersection(_WARNED_OF) - self._refused - needed_names:
                note(f"Warning: {self.model} takes no {name}, so the server's own holds.")
            self._refused.update(refused)

    def _body(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        body = {}
        for name, value in parameters.items():
            if value is None:
                continue
            if name not in self._refused:
                body[name] = value
            elif name == "max_tokens":
                body["max_completion_tokens"] = value
        return body

    def warn_of_shutdown(self, client: Any) -> None:
        """OpenAI lists the day on which a model goes. Other servers need not answer."""
        if not self._asked:
            self._asked = True
            with suppress(Exception):
                listed = client.with_options(max_retries=0, timeout=10).models.retrieve(self.model)
                day = date.fromisoformat(listed.shutdown_date)
                note(
                    f"Warning: {self.model} is shut down on {day}. After that, nobody can "
                    "repeat this."
                )


def _refused_parameters(error: Exception, body: Mapping[str, Any], messages: list[Any]) -> set[str]:
    """The parameters of a request that the server's error is about."""
    if getattr(error, "status_code", 0) not in (400, 422):
        return set()
    complaint = _ACCEPTED_ONES.sub("", str(error))
    named = {name for name in _OPTIONAL if name in body and re.search(rf"\b{name}\b", complaint)}
    if _REFUSES.search(complaint):
        return named
    # An error may quote the prompt, or the whole request.
    if "max_tokens" in named:
        return set()
    return {name for name in named.intersection(_SAMPLING) if name not in str(messages)}
