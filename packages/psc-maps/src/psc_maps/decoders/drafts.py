"""Chooses among drafts of one paragraph, without its reference."""

import math
import re
from collections.abc import Iterable

import torch
from torch.nn.functional import normalize

from psc_core import Autoencoder

# These weigh a draft's style. Its cosine alone would favour a list of keywords.
_LENGTH_REWARD = 0.02
_REPETITION_PENALTY = 0.3
_LISTING_PENALTY = 0.5
_LISTED_WORD = re.compile(r", \w+(?=,)")


def best_drafts(
    drafts: list[str], count: int, encoder: Autoencoder, targets: Iterable[torch.Tensor]
) -> list[str]:
    """Return the best of each example's `count` drafts, which stand together in `drafts`.

    Each target is a unit vector of what the example's text should mean. All its drafts were written
    from the same activations, so their mean vector counts as much as the target.
    """
    vectors_by_example = normalize(torch.tensor(encoder.encode(drafts))).split(count)
    best = []
    for example, (vectors, target) in enumerate(zip(vectors_by_example, targets, strict=True)):
        candidates = drafts[example * count : (example + 1) * count]
        cosines = vectors @ normalize(target + vectors.mean(0), dim=0)
        styles = torch.tensor([_style_score(draft) for draft in candidates])
        best.append(candidates[int((cosines + styles).argmax())])
    return best


def _style_score(text: str) -> float:
    """Return a score that is high for long prose, and low for a loop or a list of words."""
    words = re.findall(r"\w+|\S", text.lower())
    trigrams = list(zip(words, words[1:], words[2:], strict=False))
    repeated_share = 1 - len(set(trigrams)) / len(trigrams) if trigrams else 0
    listed_share = len(_LISTED_WORD.findall(text)) / (1 + len(text.split()))
    return (
        _LENGTH_REWARD * math.log1p(len(text))
        - _REPETITION_PENALTY * repeated_share
        - _LISTING_PENALTY * listed_share
    )
