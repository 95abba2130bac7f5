"""Responses whose lengths are as uneven as those of real traces: log-normal, with a long tail."""

from collections.abc import Sequence

import numpy as np

from psc_core import LanguageModel, Request, Sampling, kit

SPREAD = 0.8
"""The standard deviation of a length's logarithm."""
LONGEST = 6
"""The longest length, over the median."""
_OPENING = 4
"""How many tokens of a response seed the draw of its length."""


def write_unevenly(model: LanguageModel, prompts: list[list[int]], median: int) -> list[int]:
    """Answer each prompt, and return the lengths of the responses in tokens."""

    def long_enough(text: str, ends: Sequence[int]) -> bool:
        if len(ends) < _OPENING:
            return False
        generator = np.random.default_rng(kit.derive_seed(text[: ends[_OPENING - 1]]))
        return len(ends) >= generator.lognormal(np.log(median), SPREAD)

    sampling = Sampling(
        max_new_tokens=LONGEST * median, temperature=1, one_paragraph=False, until=long_enough
    )
    requests = [Request(prompt, seed) for seed, prompt in enumerate(prompts)]
    return [len(generation.tokens) for generation in model.generate(requests, sampling)]
