"""Responses whose lengths are as uneven as those of real traces: log-normal, with a long tail."""

from collections.abc import Sequence

import numpy as np

from psc_core import LanguageModel, Request, Sampling, kit

SPREAD, LONGEST = 0.8, 6
"""The standard deviation of a length's logarithm, and the longest length over the median."""
_OPENING = 4


def write_unevenly(model: LanguageModel, prompts: list[list[int]], median: int) -> list[int]:
    """Returns the lengths. Each is drawn from its response's first words."""

    def long_enough(text: str, ends: Sequence[int]) -> bool:
        if len(ends) < _OPENING:
            return False
        generator = np.random.default_rng(kit.derive_seed(text[: ends[_OPENING - 1]]))
        return len(ends) >= generator.lognormal(np.log(median), SPREAD)

    sampling = Sampling(
        max_new_tokens=LONGEST * median, temperature=1, one_paragraph=False, until=long_enough
    )
    requests = [Request(prompt, seed) for seed, prompt in enumerate(prompts)]
    return [len(one.tokens) for one in model.generate(requests, sampling)]
