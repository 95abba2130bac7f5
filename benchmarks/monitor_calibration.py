"""Does the right pooling win, and does a saved threshold keep its rate on new responses?

A run fits a forecast on simulated streams as `psc forecast` does, and applies the saved weights,
pooling and threshold to fresh responses. The first table compares the poolings by the AUROC of
the responses' scores. The second counts the false alarms.

uv run python benchmarks/monitor_calibration.py [poolings|thresholds] [RUNS]
"""

import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from sklearn.metrics import roc_auc_score

from psc_core import internal
from psc_maps.forecasts.settings import POOLINGS
from psc_maps.readers.blocks import block_of
from psc_maps.readers.folds import FoldFitter, LinearProbe
from psc_maps.readers.problem import NEVER_SCORED, Monitoring, Problem

WIDTH = 32
FRESH_RESPONSES = 4000


@dataclass(frozen=True)
class Case:
    name: str
    signal: str
    prompts: int = 200
    samples: int = 1
    """The responses to each prompt, which share their label and their first boundary."""
    lengths: tuple[int, int] = (4, 12)
    """The least and the most boundaries of a response."""
    layers: int = 1
    """The fit chooses among so many, which are all equally good."""
    false_alarms: float = 0.01


POOLING_CASES = [
    Case("A weak signal at every boundary", "everywhere"),
    Case("One loud boundary, in positives alone", "spike"),
    Case("One marked boundary that tells either way, among noise", "marked"),
    Case("A weak signal in the second half", "late", lengths=(9, 15), prompts=160),
    Case("No signal", "none"),
    Case("Positives are longer, and that is all", "length"),
]
THRESHOLD_CASES = [
    Case("Short responses", "everywhere", prompts=400, lengths=(1, 4)),
    Case("Short responses, no signal", "none", prompts=400, lengths=(1, 4)),
    Case("The best of 8 layers", "everywhere", prompts=240, lengths=(1, 4), layers=8),
    Case("Four samples a prompt", "everywhere", 120, 4, (1, 4), false_alarms=0.05),
    Case("Too few negatives", "everywhere", prompts=60),
    Case("Mixed lengths", "spike", prompts=220, lengths=(2, 20)),
    Case("Long responses", "everywhere", prompts=220, lengths=(20, 60)),
    Case("Long responses, no signal", "none", prompts=220, lengths=(20, 60)),
]


@dataclass(frozen=True)
class Responses:
    """Each array has an entry for each boundary."""

    streams: np.ndarray
    """`[boundaries, layers, WIDTH]`."""
    truths: np.ndarray
    responses: np.ndarray
    groups: np.ndarray
    places: np.ndarray


def simulate(case: Case, prompts: int, draw: np.random.Generator) -> Responses:
    """Draw responses whose noise is partly their prompt's, and plant the case's signal."""
    group_of = np.repeat(np.arange(prompts), case.samples)
    truth_of = (draw.random(prompts) < 0.4)[group_of]
    lengths = draw.integers(case.lengths[0], case.lengths[1] + 1, len(group_of))
    if case.signal == "length":
        lengths += 4 * truth_of
    responses = np.repeat(np.arange(len(group_of)), lengths)
    places = np.arange(len(responses)) - np.searchsorted(responses, responses)
    groups, truths = group_of[responses], truth_of[responses]

    def noise(count: int) -> np.ndarray:
        return draw.standard_normal((count, case.layers, WIDTH), np.float32)

    streams = noise(len(responses))
    streams[places == 0] = noise(prompts)[group_of]
    streams += 0.3 * noise(prompts)[groups]
    is_chosen = places == draw.integers(0, lengths)[responses]
    strengths = np.zeros(len(places))
    if case.signal == "everywhere":
        strengths = 0.8 * truths
    elif case.signal == "spike":
        strengths = 6.0 * truths * is_chosen
    elif case.signal == "marked":
        strengths = 3.0 * (2 * truths - 1) * is_chosen
        streams[is_chosen, :, 1] += 4
    elif case.signal == "late":
        strengths = 1.5 * truths * (places >= lengths[responses] / 2)
    streams[:, :, 0] += strengths[:, None]
    if case.signal == "length":
        streams[:, :, 0] += 0.3 * places[:, None]
    return Responses(streams, truths.astype(float), responses, groups, places)


def fit(
    data: Responses, choices: list[tuple[str, ...]], false_alarms: float
) -> Iterator[LinearProbe]:
    """Yield the forecast that would be saved, for each set of poolings to choose from."""
    is_first = data.places == 0
    problem = Problem(
        indices=np.arange(len(is_first)),
        targets=data.truths[:, None],
        weights=np.where(is_first, (~is_first).sum() / is_first.sum(), 1.0),
        groups=data.groups.astype(str),
        folds=np.full(len(is_first), NEVER_SCORED),
        classes=2,
    )
    fitter = FoldFitter(problem, with_everything=True)
    blocks = [
        block_of("activations", str(layer), data.streams[:, layer], problem.learnable)
        for layer in range(data.streams.shape[1])
    ]
    candidates = [lambda block=block: block for block in blocks]
    [mixture] = fitter.extend("activations", [fitter.training_sets[0].blank], candidates)
    for poolings in choices:
        monitoring = Monitoring(
            places=data.places, spans=data.responses, poolings=poolings, false_alarms=false_alarms
        )
        monitored = replace(problem, monitoring=monitoring)
        yield FoldFitter(monitored, with_everything=True).probe(mixture)


def scores_of(probe: LinearProbe, data: Responses) -> np.ndarray:
    """Return each response's highest forecast."""
    streams = data.streams[:, int(probe.site)]
    logits = (streams @ probe.weights + probe.bias)[:, 0]
    relevance = None if probe.query is None else streams @ probe.query[:-1] + probe.query[-1]
    forecasts = internal.probabilities(probe.pooling.apply(logits, data.places, relevance), 2)
    return np.maximum.reduceat(forecasts, np.flatnonzero(data.places == 0))


def compare_poolings(runs: int) -> None:
    print(f"| Case | {' | '.join(POOLINGS)} | auto | Chosen in {runs} runs |")
    for case in POOLING_CASES:
        draw = np.random.default_rng(0)
        fresh = simulate(case, FRESH_RESPONSES, draw)
        truths = fresh.truths[fresh.places == 0]
        choices = [*((name,) for name in POOLINGS), POOLINGS]
        aurocs = []
        chosen: Counter[str] = Counter()
        for _ in range(runs):
            data = simulate(case, case.prompts, draw)
            probes = list(fit(data, choices, case.false_alarms))
            aurocs.append([roc_auc_score(truths, scores_of(probe, fresh)) for probe in probes])
            chosen[probes[-1].pooling.name] += 1
        means = " | ".join(f"{auroc:.2f}" for auroc in np.mean(aurocs, 0))
        counts = ", ".join(f"{name} {count}" for name, count in chosen.most_common())
        print(f"| {case.name} | {means} | {counts} |", flush=True)


def count_false_alarms(runs: int) -> None:
    print("| Case | Examples | Promised | False alarms | Shorter half | Longer half | Recall |")
    for case in THRESHOLD_CASES:
        draw = np.random.default_rng(0)
        fresh = simulate(case, FRESH_RESPONSES // case.samples, draw)
        is_negative = fresh.truths[fresh.places == 0] == 0
        lengths = np.bincount(fresh.responses)
        is_long = lengths > np.mean(case.lengths)
        parts = [is_negative, is_negative & ~is_long, is_negative & is_long, ~is_negative]
        rates = []
        for _ in range(runs):
            data = simulate(case, case.prompts, draw)
            [probe] = fit(data, [POOLINGS], case.false_alarms)
            assert probe.alarm is not None
            is_flagged = scores_of(probe, fresh) > probe.alarm.threshold
            rates.append([probe.alarm.false_alarms, *(is_flagged[part].mean() for part in parts)])
        promised, measured, short, long, recall = np.mean(rates, 0)
        error = np.std(rates, 0)[1] / np.sqrt(runs)
        print(
            f"| {case.name} | {len(data.places):,} | {promised:.1%} | {measured:.1%} ± {error:.1%} "
            f"| {short:.1%} | {long:.1%} | {recall:.0%} |",
            flush=True,
        )


if __name__ == "__main__":
    table, *counts = sys.argv[1:] or ["both"]
    if table != "thresholds":
        compare_poolings(*map(int, counts or [10]))
    if table != "poolings":
        count_false_alarms(*map(int, counts or [20]))
