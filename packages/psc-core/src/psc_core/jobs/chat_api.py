"""Chat completions from an OpenAI-compatible server, whichever parameters its model takes."""

import re
from contextlib import suppress
from datetime import date
from typing import Any

from psc_core.console.terminal import note

_OPTIONAL = ("max_tokens", "temperature", "seed", "reasoning_effort", "top_k", "return_token_ids")
_REFUSES = re.compile(
    r"(?i)unsupported|not support|unrecogni[sz]ed|unknown|not permitted|not allowed"
)


class ChatApi:
    """Learns from a server's refusals. Reasoning models take no `temperature`, for instance."""

    def __init__(self, model: str) -> None:
        self.model, self._refused, self._asked = model, set[str](), False

    def complete(self, client: Any, messages: list[Any], **parameters: Any) -> Any:
        """`client` is openai's. A parameter that is None is left out."""
        while True:
            body = {k: v for k, v in parameters.items() if v is not None and k not in self._refused}
            if "max_tokens" in self._refused:
                body["max_completion_tokens"] = parameters["max_tokens"]
            try:
                return client.chat.completions.create(
                    model=self.model, messages=messages, extra_body=body
                )
            except Exception as error:
                named = [
                    key for key in _OPTIONAL if key in body and re.search(rf"\b{key}\b", str(error))
                ]
                if getattr(error, "status_code", 0) not in (400, 422) or not (
                    named and _REFUSES.search(str(error))
                ):
                    raise
                for key in set(named) - self._refused - {"max_tokens", "return_token_ids"}:
                    note(f"Warning: {self.model} takes no {key}, so the server's own holds.")
                self._refused.update(named)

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
