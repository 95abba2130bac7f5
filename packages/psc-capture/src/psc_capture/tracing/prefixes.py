"""Finds what texts have in common, so that a forward pass over it is made once."""

from __future__ import annotations

from itertools import pairwise

from psc_capture.tracing.prompts import Prompt, before_last_token


def covering_texts(texts: list[list[int]]) -> list[int]:
    """For each text, the index of a text that begins with it and that no other goes on from."""
    covering = list(range(len(texts)))
    # In descending order, a text comes straight after one that begins with it, if any does.
    descending = sorted(covering, key=lambda index: (texts[index], index), reverse=True)
    for previous, index in pairwise(descending):
        if texts[previous][: len(texts[index])] == texts[index]:
            covering[index] = covering[previous]
    return covering


def prefill_sources(prompts: list[Prompt]) -> list[int]:
    """For each prompt, the index of the prompt whose prefill serves it, up to its last token.

    Contexts from one document, samples of one context and transplants into one carrier all share.
    """
    sources = list(range(len(prompts)))
    unpatched = [index for index, prompt in enumerate(prompts) if not before_last_token(prompt)]
    covering = covering_texts([prompts[index]["tokens"][:-1] for index in unpatched])
    for index, cover in zip(unpatched, covering, strict=True):
        sources[index] = unpatched[cover]
    return sources


def shared_prefix_length(prompts: list[Prompt]) -> int:
    """How many tokens all the prompts begin with, such as a system message.

    The prefix ends before any transplant, and leaves each prompt two tokens of its own.
    """
    limit = min(len(prompt["tokens"]) - 2 for prompt in prompts)
    for prompt in prompts:
        for transplant in prompt["transplants"]:
            limit = min(limit, transplant["position"])
    # What the first and the last in alphabetical order share, all do.
    first = min(prompt["tokens"] for prompt in prompts)
    last = max(prompt["tokens"] for prompt in prompts)
    for length in range(limit):
        if first[length] != last[length]:
            return length
    return limit
