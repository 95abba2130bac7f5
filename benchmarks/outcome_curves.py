"""How many rollouts outcome curves need, and whether their intervals and flags hold.

    python benchmarks/outcome_curves.py DRAWS.parquet

The table has `document`, `boundary`, `sample` and `outcome`, with 200 samples at each boundary.
Their truth is unknown, so an estimate sees only samples of the first 100, and is scored against
the last 100. Synthetic curves then give the figures that need a known truth.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from psc_core import outcome_curve
from psc_core.internal import (
    DEFAULT_PRECISION,
    MOST_DRAWS,
    expected_draws,
    significant_effects,
    unit_effects,
)
from synthetic_curves import SHAPES, at_jumps, draw_adaptively, first_counts, sample_rollouts

HALF = 100
LARGE_EFFECT = 0.24


@dataclass(frozen=True)
class Design:
    """A way to draw: evenly, or to a precision."""

    samples: int = 0
    precision: float = 0.0
    pooled: bool = True

    def __str__(self) -> str:
        if self.precision:
            return f"precision {self.precision}"
        return f"{self.samples} {'even' if self.pooled else 'plain'}"

    def draw(self, rollouts: np.ndarray, outcomes: int) -> tuple[np.ndarray, int]:
        """Return the counts that it takes from `[boundaries, samples]`, and its rounds."""
        counts_at = partial(first_counts, rollouts, outcomes)
        if self.precision:
            return draw_adaptively(counts_at, len(rollouts), self.precision, rollouts.shape[1])
        return counts_at(self.samples), 1

    def estimate(self, counts: np.ndarray) -> np.ndarray:
        return outcome_curve(counts).probability if self.pooled else counts / self.samples


def read_traces(path: str) -> tuple[list[np.ndarray], int]:
    """Return each document's outcomes `[boundaries, samples]`, and the number of outcomes."""
    table = pd.read_parquet(path).sort_values(["document", "boundary", "sample"])
    table["code"], names = pd.factorize(table["outcome"], sort=True)
    documents = [rows for _, rows in table.groupby("document")]
    return [rows["code"].to_numpy().reshape(-1, 2 * HALF) for rows in documents], len(names)


def total_variation(estimate: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return np.abs(estimate - truth).sum(axis=1) / 2


def holds(low: np.ndarray, high: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return (low <= truth + 1e-9) & (truth - 1e-9 <= high)


def means(parts: list[dict[str, np.ndarray | float]]) -> pd.Series:
    """Pool each figure's values over the responses."""
    pooled = {name: np.concatenate([np.ravel(part[name]) for part in parts]) for name in parts[0]}
    return pd.Series(
        {name: values.mean() if values.size else np.nan for name, values in pooled.items()}
    )


def real_figures(design: Design, traces: list[np.ndarray], outcomes: int) -> pd.Series:
    """Score a design on real traces. Coverage leaves out outcomes that stay below 0.05."""
    rng = np.random.default_rng(0)
    parts = []
    for trace in traces:
        counts, rounds = design.draw(trace[:, :HALF], outcomes)
        estimate = design.estimate(counts)
        unseen = first_counts(trace[:, HALF:], outcomes, HALF) / HALF
        overall = first_counts(trace, outcomes, 2 * HALF) / (2 * HALF)
        # Taking the shares of all 200 as the truth gives that truth their noise as roughness.
        redrawn, _ = design.draw(sample_rollouts(overall, HALF, rng), outcomes)
        part = {
            "draws": counts.sum(axis=1),
            "rounds": rounds,
            "rmse": (estimate - unseen) ** 2,
            "noise": unseen * (1 - unseen) / (HALF - 1),
            "tv": total_variation(estimate, unseen),
            "tv, redrawn": total_variation(design.estimate(redrawn), overall),
        }
        if design.pooled:
            curve = outcome_curve(redrawn)
            is_held = holds(curve.low, curve.high, overall)
            is_common = overall.max(axis=0) > 0.05
            part["coverage"] = is_held[:, is_common]
            part["at jumps"] = is_held[at_jumps(overall)]
            part["width"] = (curve.high - curve.low)[:, is_common]
        parts.append(part)
    figures = means(parts)
    # The unseen draws' own variance adds to the squared error, and is known without bias.
    figures["noise"] = np.sqrt(figures["rmse"] - figures["noise"])
    figures["rmse"] = np.sqrt(figures["rmse"])
    return figures.rename({"noise": "rmse, net"})


def synthetic_figures(
    design: Design, shape: Callable[[np.random.Generator], np.ndarray], responses: int
) -> pd.Series:
    """Score a design's curves and effects on one run of responses of a known shape."""
    rng = np.random.default_rng(0)
    truths = [shape(rng) for _ in range(responses)]
    drawn = [
        design.draw(sample_rollouts(truth, MOST_DRAWS, rng), truth.shape[1]) for truth in truths
    ]
    all_effects = [unit_effects(counts) for counts, _ in drawn]
    all_flags = significant_effects(all_effects)
    parts = []
    for truth, (counts, rounds), effects, flags in zip(
        truths, drawn, all_effects, all_flags, strict=True
    ):
        curve = outcome_curve(counts)
        change = np.diff(truth, axis=0)
        is_common = truth.max(axis=0) > 0.05
        is_large = np.abs(change) > LARGE_EFFECT
        is_held = holds(curve.low, curve.high, truth)
        is_effect_held = holds(effects.low, effects.high, change)
        parts.append(
            {
                "draws": counts.sum(axis=1),
                "rounds": rounds,
                "tv": total_variation(curve.probability, truth),
                "tv, plain": total_variation(counts / counts.sum(axis=1, keepdims=True), truth),
                "coverage": is_held[:, is_common],
                "at jumps": is_held[at_jumps(truth)],
                "effects": is_effect_held[:, is_common],
                "large ones": is_effect_held[is_large],
                # A flag is false if nothing changed, or if the change went the other way.
                "false": (change * effects.effect <= 0)[flags],
                "flagged": flags,
                "power": flags[is_large],
                "any, alone": significant_effects([effects])[0].any(),
            }
        )
    return means(parts)


def milliseconds(boundaries: int, outcomes: int) -> float:
    counts = np.random.default_rng(0).multinomial(20, np.ones(outcomes) / outcomes, boundaries)
    repeats = max(1, 200 // boundaries)
    start = time.process_time()
    for _ in range(repeats):
        outcome_curve(counts)
    return 1000 * (time.process_time() - start) / repeats


def show(title: str, rows: dict[str, pd.Series]) -> None:
    columns = max((row.index for row in rows.values()), key=len)
    table = pd.DataFrame(rows).T[columns]
    print(f"\n{title}\n{table.to_string(float_format='{:.4f}'.format, na_rep='')}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("draws")
    parser.add_argument("--shuffles", type=int, default=3, help="other orders of the samples")
    parser.add_argument("--responses", type=int, default=150, help="of each synthetic shape")
    options = parser.parse_args()

    traces, outcomes = read_traces(options.draws)
    rng = np.random.default_rng(0)
    shuffled = [rng.permuted(trace, axis=1) for trace in traces * options.shuffles]
    plain = Design(HALF, pooled=False)
    adaptive = Design(precision=DEFAULT_PRECISION)
    chief = [plain, Design(20), Design(25), adaptive]
    others = [Design(10), Design(15), Design(40)]
    others += [Design(precision=precision) for precision in (0.1, 0.08, 0.065, 0.04)]
    for title, subset, designs in [
        ("In the file's order", traces, chief + others),
        ("Shuffled", shuffled, chief + others),
        ("Shuffled, the even traces", shuffled[::2], chief),
        ("Shuffled, the odd traces", shuffled[1::2], chief),
    ]:
        show(title, {str(design): real_figures(design, subset, outcomes) for design in designs})

    for design in (Design(10), Design(25), adaptive):
        rows = {
            name: synthetic_figures(design, shape, options.responses)
            for name, shape in SHAPES.items()
        }
        show(f"Synthetic, {design}", rows)

    print(f"\nDraws announced for the default precision: {expected_draws(DEFAULT_PRECISION):.0f}")
    for size in [(10, 2), (10, 20), (200, 5), (2000, 5)]:
        print(f"{size[0]} boundaries, {size[1]} outcomes: {milliseconds(*size):.1f} ms a curve")


if __name__ == "__main__":
    main()
