"""Measures whether the model followed a two-topic prompt."""

from collections.abc import Mapping, Sequence
from itertools import product

from psc_capture.probes.topics import Topics
from psc_core.kit import Recipe

_Nearness = Mapping[tuple[str, str], float | None]
"""By paragraph and topic. Higher is nearer, and None is unscored."""


def find_faults(
    topics: list[Topics],
    paragraphs: list[list[str]],
    form: str,
    scorer: Recipe,
    device: str = "auto",
) -> list[str | None]:
    """For each pair, how the model failed its prompts, or None.

    A pair has three paragraphs: the shared one, then A's and B's. Each follows its prompt if, of
    the pair's three topics, its own is the nearest.
    """
    names = [[pair.first, pair.second, pair.other] for pair in topics]
    pairs = list(zip(paragraphs, names, strict=True))
    comparisons = [both for texts, subjects in pairs for both in product(texts, subjects)]
    nearness = _measure(comparisons, scorer, device)
    return [_fault(texts, subjects, form, nearness) for texts, subjects in pairs]


def _measure(comparisons: list[tuple[str, str]], recipe: Recipe, device: str) -> _Nearness:
    """The scorer's first metric, for each paragraph against a topic."""
    scorer = recipe.build_on(device)
    paragraphs = [paragraph for paragraph, _ in comparisons]
    topics = [topic for _, topic in comparisons]
    nearness = {}
    for comparison, score in zip(comparisons, scorer.score(paragraphs, topics), strict=True):
        metric, value = next(iter(score.values.items()))
        if value is not None and scorer.better.get(metric) == "lower":
            value = -value
        nearness[comparison] = value
    return nearness


def _fault(
    paragraphs: Sequence[str], topics: Sequence[str], form: str, nearness: _Nearness
) -> str | None:
    if not all(paragraphs):
        return "ended early"
    for paragraph, asked_for in zip(paragraphs, topics, strict=True):
        scores = {}
        for topic in topics:
            score = nearness[paragraph, topic]
            if score is None:
                return "could not be scored"
            scores[topic] = score
        score_of_asked = scores.pop(asked_for)
        if any(rival >= score_of_asked for rival in scores.values()):
            return "left a topic out"
    if form == "unnamed" and any(map(_names_topic, paragraphs, topics)):
        return "named a topic"
    return None


def _names_topic(paragraph: str, topic: str) -> bool:
    return topic.lower().removeprefix("the ") in paragraph.lower()
