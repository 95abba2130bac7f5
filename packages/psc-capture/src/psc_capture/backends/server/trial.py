"""A short request before the work, which shows whether a server reads tokens as the model does."""

import re

from psc_capture.backends.server.completions import Completion, Completions
from psc_capture.text.tokenizer import Tokenization
from psc_core import PscError
from psc_core.internal import ChatApi
from psc_core.kit import note

_TEXT = "The tide left the harbour at 4:15, and Gulls followed it"
_NEW_TOKENS = 8
_TEXT_FIELDS = ("content", "prompt", "text")
"""Where llama.cpp, vLLM and SGLang put the text of `/detokenize`."""


def trial_prompt(tokenizer: Tokenization) -> list[int]:
    """The tokens of a text that any working server takes."""
    return tokenizer.tokenize(_TEXT)


def ask_trial(completions: Completions, prompt: list[int]) -> Completion:
    return completions.complete(prompt, 0, _NEW_TOKENS)


def require_tokenizer(api: ChatApi, model: str, tokenizer: Tokenization, trial: Completion) -> None:
    """Refuse a server that spells the ids of a known text, or those that it wrote, otherwise."""
    tokens = trial_prompt(tokenizer)
    reply = api.look_up(f"{api.root}/detokenize", {"model": model, "tokens": tokens})
    spellings = [reply[field] for field in _TEXT_FIELDS if isinstance(reply.get(field), str)]
    if spellings:
        spelling = spellings[0]
    elif trial.tokens is not None:
        tokens, spelling = trial.tokens, trial.text
    else:
        note("Warning: the server shows no token ids, so psc cannot check its tokeniser.")
        return
    if _letters(spelling, tokenizer) != _letters(tokenizer.detokenize(tokens), tokenizer):
        raise PscError(
            "The server at --api-base has another tokeniser than the model: the same ids spell "
            "other words there.\nStart it with the model that is studied."
        )


def _letters(text: str, tokenizer: Tokenization) -> str:
    """A text without what servers differ in: special tokens, spaces and broken characters."""
    for special_token in tokenizer.tokenizer.get_added_vocab():
        text = text.replace(special_token, "")
    return re.sub(r"[^A-Za-z0-9]", "", text)
