"""What both endpoints share: the client, every sampling setting, and the reading of a failure."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from psc_core import PscError, Sampling
from psc_core.internal import ChatApi, ChatError, encodable

RETRIES = 5
REFUSING_STATUSES = (400, 403, 413, 422)
"""The statuses with which servers refuse one prompt, such as for its length or by a filter."""
SEEDS = 2**31
"""Every server takes a seed below this. llama.cpp reads -1 and 2**32 - 1 as "any"."""
_TIMEOUT_SECONDS = 600
_SAMPLERS = ["penalties", "temperature", "top_k", "top_p", "min_p"]
"""transformers' order, for llama.cpp, which by itself applies the temperature last."""
_WHOLE_TEXT = 2**20
"""How far back llama.cpp's repetition penalty looks. By itself it sees 64 tokens."""


def api_of(model: str, api_base: str) -> ChatApi:
    return ChatApi(model, api_base, retries=RETRIES, timeout=_TIMEOUT_SECONDS)


@contextmanager
def connected(api: ChatApi) -> Iterator[None]:
    """Hold the connections to a server, and report a request that fails for good."""
    try:
        with api.connected():
            yield
    except ChatError as error:
        raise PscError(
            f"The server at --api-base failed: {encodable(error.server_message)}\n"
            "Check it, -m and OPENAI_API_KEY, then run again. Finished parts are kept."
        ) from error


def sampling_parameters(sampling: Sampling) -> dict[str, Any]:
    """Every setting, neutral ones too: a server fills any gap with a default of its own."""
    parameters = sampling.distribution | {
        "max_tokens": sampling.max_new_tokens,
        "top_k": sampling.top_k or -1,
        "presence_penalty": 0,
        "frequency_penalty": 0,
        "repeat_penalty": sampling.repetition_penalty,
        "samplers": _SAMPLERS,
    }
    if sampling.repetition_penalty != 1:
        parameters["repeat_last_n"] = _WHOLE_TEXT
    return parameters


def settings_in_effect(sampling: Sampling) -> list[str]:
    """The names of the settings that change a token's probabilities."""
    names = []
    for name, neutral in Sampling.NEUTRAL.items():
        has_no_effect = sampling.temperature == 0 and name in Sampling.TRUNCATIONS
        if sampling.distribution[name] != neutral and not has_no_effect:
            names.append(name)
    return names


def needed_parameters(sampling: Sampling) -> dict[str, list[str]]:
    """The parameters without which the server would sample otherwise, as `ChatApi` takes them."""
    needed = {}
    for name in settings_in_effect(sampling):
        advice = f"To go without it, use --{name.replace('_', '-')} {Sampling.NEUTRAL[name]}"
        needed[advice] = [name, "repeat_penalty"] if name == "repetition_penalty" else [name]
    return needed
