"""Chooses among drafts of one paragraph, without its reference."""

import math
import re

import torch
from torch.nn.functional import normalize

_LENGTH, _REPETITION, _LISTING = 0.02, 0.3, 0.5
"""Weights beside a draft's cosine, which alone would favour a short list of the keywords."""
_LISTED = re.compile(r", \w+(?=,)")


def best_draft(drafts: list[str], vectors: torch.Tensor, target: torch.Tensor) -> str:
    """`vectors` is `[drafts, width]` and `target` is `[width]`, all of length 1.

    What the drafts share came from the transplant, so their mean counts as much as the target.
    """
    nearness = vectors @ normalize(target + vectors.mean(0), dim=0)
    return drafts[int((nearness + torch.tensor(list(map(_prose, drafts)))).argmax())]


def _prose(text: str) -> float:
    words = re.findall(r"\w+|\S", text.lower())
    runs = list(zip(words, words[1:], words[2:], strict=False))
    repeated = 1 - len(set(runs)) / len(runs) if runs else 0
    listed = len(_LISTED.findall(text)) / (1 + len(text.split()))
    return _LENGTH * math.log1p(len(text)) - _REPETITION * repeated - _LISTING * listed
