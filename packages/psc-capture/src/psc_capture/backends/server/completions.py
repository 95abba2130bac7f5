"""One request for tokens, in the words of each server, and the reading of its reply."""

import json
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from psc_capture.backends.server import connection
from psc_capture.backends.server.listing import LLAMA_CPP, SGLANG, VLLM, Listing
from psc_core import PscError, Sampling
from psc_core.internal import ChatApi, encodable, without_api_key
from psc_core.kit import note

_LLAMA_CPP_PARAMETERS = {
    "return_tokens": True,
    "cache_prompt": True,
    # These four would otherwise be as the server was started. The last shifts cached keys about.
    "ignore_eos": False,
    "mirostat": 0,
    "dynatemp_range": 0,
    "n_cache_reuse": 0,
    # Some builds parse even plain text as a chat, and fail at a stray byte. This parses nothing.
    "chat_parser": json.dumps({"parsers": [{"type": "epsilon"}], "rules": {}, "root": 0}),
    "response_fields": ["content", "tokens", "stop_type", "tokens_evaluated"],
}
_STOP_REASONS = ("stop", "eos", "eos_token")
_LIMIT_REASONS = ("length", "limit")
_FIRST_PAUSE_SECONDS = 0.05
_UNEQUAL_PAIRS = {VLLM: ("top_p", "min_p"), SGLANG: ("top_k", "top_p")}
"""The two settings that a server does not apply one after the other, in transformers' order."""


@dataclass(frozen=True)
class Completion:
    """What a server wrote for one request."""

    text: str
    tokens: list[int] | None
    """None if the server does not tell them. They may end with an end-of-text token."""
    stopped: bool
    """Whether the server ended it before the number of tokens that was asked for."""
    prompt_length: int | None
    """How many tokens the server says that it has read."""


class Completions:
    """Has a server continue token ids, with one sampling. Threads may share it.

    Nothing is streamed, since llama.cpp's stream leaves out a token that ends inside a character.
    """

    def __init__(
        self, api: ChatApi, listing: Listing, sampling: Sampling, end_tokens: Collection[int]
    ) -> None:
        self._api = api
        self._needed = connection.needed_parameters(sampling)
        self._parameters = connection.sampling_parameters(sampling) | {"model": listing.name}
        if listing.program == LLAMA_CPP:
            self._path = f"{api.root}/completion"  # Its OpenAI-compatible twin gives no ids.
            self._parameters |= _LLAMA_CPP_PARAMETERS
        else:
            self._path = "completions"
            self._parameters |= {
                "return_token_ids": True,
                "stop_token_ids": sorted(end_tokens),
                "skip_special_tokens": False,
            }

    def complete(self, prompt: list[int], seed: int, max_tokens: int) -> Completion:
        """Ask until a whole completion comes. Servers also report faults with the status 200."""
        parameters = self._parameters | {
            "prompt": prompt,
            "seed": seed % connection.SEEDS,
            "max_tokens": max_tokens,
        }
        for attempt in range(connection.RETRIES + 1):
            if attempt:
                time.sleep(_FIRST_PAUSE_SECONDS * 2**attempt)
            reply = self._api.post(self._path, self._needed, **parameters)
            completion = _read_reply(reply)
            if completion:
                _require_same_prompt(completion, prompt)
                return completion
        said = encodable(without_api_key(str(reply)))
        raise PscError(f"The server at --api-base did not answer with a completion: {said:.300}")


def _read_reply(reply: Any) -> Completion | None:
    """Return None for anything but a completion that ran to its end or to its limit."""
    try:
        if "choices" in reply:
            choice = reply["choices"][0]
            text, tokens, reason = choice["text"], choice.get("token_ids"), choice["finish_reason"]
            prompt_length = (reply.get("usage") or {}).get("prompt_tokens")
        else:
            text, tokens, reason = reply["content"], reply["tokens"], reply["stop_type"]
            prompt_length = reply["tokens_evaluated"]
        has_bad_tokens = not all(isinstance(token, int) and token >= 0 for token in tokens or ())
    except (LookupError, TypeError, AttributeError):
        return None
    if has_bad_tokens or not isinstance(text, str):
        return None
    if reason not in (*_STOP_REASONS, *_LIMIT_REASONS):
        return None
    if tokens == [] and reason in _LIMIT_REASONS:
        return None
    return Completion(encodable(text), tokens, reason in _STOP_REASONS, prompt_length)


def _require_same_prompt(completion: Completion, prompt: list[int]) -> None:
    if completion.prompt_length and completion.prompt_length != len(prompt):
        raise PscError(
            f"The server at --api-base read {completion.prompt_length} tokens where psc sent "
            f"{len(prompt)}, so it adds a start token or changes the text.\n"
            "Use a server that takes token ids as they are."
        )


def require_sampling(listing: Listing, sampling: Sampling) -> None:
    """Refuse a setting to which the server gives another meaning."""
    if listing.program == SGLANG and sampling.repetition_penalty != 1:
        raise PscError(
            "SGLang's repetition penalty does not see the prompt, as psc's does.\n"
            "Set repetition_penalty to 1, or choose another server."
        )


def warn_of_sampling(listing: Listing, sampling: Sampling) -> None:
    """Say if the server may keep a few more or fewer unlikely tokens than psc does."""
    pair = _UNEQUAL_PAIRS.get(listing.program or "")
    if pair and set(pair) <= set(connection.settings_in_effect(sampling)):
        note(
            f"Warning: this server does not apply {pair[0]} before {pair[1]}, so together they cut "
            "the unlikely tokens at a slightly different place than they do in a local run."
        )
