"""What the model is given to go on from, and how much of that several prompts share."""

from __future__ import annotations

from itertools import pairwise
from typing import TypedDict

import torch

from psc_capture.model.hosted.traces import Patches


class Prompt(TypedDict):
    tokens: list[int]
    transplants: list[tuple[int, list[int], torch.Tensor]]
    """Each a position, some depths, and `[depths, d_model]` values."""


def longest_with_prefix(texts: list[list[int]]) -> list[int]:
    """For each text, one that begins with it and that no other text goes on from."""
    sources = list(range(len(texts)))
    for above, index in pairwise(sorted(sources, key=lambda one: (texts[one], one), reverse=True)):
        if texts[above][: len(texts[index])] == texts[index]:
            sources[index] = sources[above]
    return sources


def find_sources(prompts: list[Prompt]) -> list[int]:
    """For each prompt, the one whose prefill also gives its own, up to its last token.

    Contexts from one document, samples of one context and transplants into one carrier all share.
    """
    sources = list(range(len(prompts)))
    plain = [
        index
        for index, prompt in enumerate(prompts)
        if all(position == len(prompt["tokens"]) - 1 for position, _, _ in prompt["transplants"])
    ]
    shared = longest_with_prefix([prompts[index]["tokens"][:-1] for index in plain])
    for index, source in zip(plain, shared, strict=True):
        sources[index] = plain[source]
    return sources


def shared_opening(prompts: list[Prompt]) -> int:
    """How many tokens all begin with, such as a system message. Each keeps two of its own."""
    first, last = (choose(prompt["tokens"] for prompt in prompts) for choose in (min, max))
    limits = [len(prompt["tokens"]) - 2 for prompt in prompts]
    limits += [position for prompt in prompts for position, _, _ in prompt["transplants"]]
    return next((n for n in range(min(limits)) if first[n] != last[n]), min(limits))


def find_patches(prompts: list[Prompt], last: bool) -> Patches:
    """The transplants at the prompts' last tokens, or those before them."""
    found: dict[int, list[tuple[int, int, torch.Tensor]]] = {}
    for row, prompt in enumerate(prompts):
        for position, depths, values in prompt["transplants"]:
            if (position == len(prompt["tokens"]) - 1) == last:
                for depth, value in zip(depths, values, strict=True):
                    found.setdefault(depth, []).append((row, 0 if last else position, value))
    patches = {}
    for depth, entries in found.items():
        rows, columns, vectors = zip(*entries, strict=True)
        patches[depth] = torch.tensor(rows), torch.tensor(columns), torch.stack(vectors)
    return patches
