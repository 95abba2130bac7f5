"""Checks the statistics of a forecast of futures on responses whose true probabilities are known.

It counts false yeses, compares a forecast's worth in rollouts with the truth, and shows what
adaptive draws would do to the scores. It needs no model, and takes about two minutes on one core.
"""

import argparse

import numpy as np
import pandas as pd
from scipy.special import ndtr

from psc_core import internal
from psc_eval.statistics.forecast_table import ForecastTable
from psc_eval.statistics.forecast_worth import ceiling, worth_in_rollouts
from psc_eval.statistics.forecasts import against_chance

BOUNDARIES = 10
FOLDS = 5
FIRST_ROLLOUTS = 4
SETTINGS = {"futures": "simulated", "classes": ["false", "true"], "folds": FOLDS}
Generator = np.random.Generator


def true_distributions(generator: Generator, responses: int) -> np.ndarray:
    """Return `[examples, 2]`. Each response is a martingale that a few of its units settle."""
    variances = generator.dirichlet(np.full(BOUNDARIES - 1, 0.4), responses)
    variances = np.pad(variances, ((0, 0), (0, 1))) + 1e-9
    walk = (np.sqrt(variances) * generator.normal(size=variances.shape)).cumsum(1)
    to_come = variances.sum(1, keepdims=True) - variances.cumsum(1)
    return two_classes(ndtr(walk / np.sqrt(to_come + 1e-6)).ravel())


def two_classes(second: np.ndarray) -> np.ndarray:
    return np.column_stack([1 - second, second])


def table_of(counts: np.ndarray, outputs: dict[str, np.ndarray]) -> ForecastTable:
    response = np.arange(len(counts)) // BOUNDARIES
    columns = {"group": response, "fold": response % FOLDS, "first_counts": list(counts)}
    return ForecastTable("simulated", SETTINGS, pd.DataFrame(columns), outputs)


def useless_ridge(generator: Generator, counts: np.ndarray) -> np.ndarray:
    """Return out-of-fold forecasts from features that tell responses apart, and nothing else."""
    response = np.arange(len(counts)) // BOUNDARIES
    features = generator.normal(size=(response.max() + 1, 32))[response]
    features += generator.normal(size=features.shape)
    shares = counts[:, 1] / counts.sum(1)
    forecast = np.zeros(len(counts))
    for fold in range(FOLDS):
        is_tested = response % FOLDS == fold
        centred = features - features[~is_tested].mean(0)
        training, base_rate = centred[~is_tested], shares[~is_tested].mean()
        penalty = 10 * len(training) * np.eye(features.shape[1])
        weights = np.linalg.solve(training.T @ training + penalty, training.T @ shares[~is_tested])
        forecast[is_tested] = base_rate + centred[is_tested] @ weights
    return two_classes(forecast.clip(0, 1))


def false_yeses(generator: Generator, responses: int, runs: int) -> None:
    rows = []
    for _ in range(runs):
        counts = generator.multinomial(FIRST_ROLLOUTS, true_distributions(generator, responses))
        outputs = {"ridge": useless_ridge(generator, counts), "half": np.full(counts.shape, 0.5)}
        table = table_of(counts, outputs)
        comparison = table.compare(table.metric(table.leading, table.strata))
        for reader in outputs:
            skill = against_chance(comparison, reader)
            rows.append((reader, skill.above_chance, skill.lead > 0))
    results = pd.DataFrame(rows, columns=["reader", "yes", "by the base rate alone"])
    print(f"\nFalse yeses with {responses} responses:")
    print(results.groupby("reader").mean().round(3))


def worth(generator: Generator, rollouts: int, runs: int) -> None:
    estimates = []
    for _ in range(runs):
        truth = true_distributions(generator, 150)
        outputs = {"reader": generator.multinomial(rollouts, truth) / rollouts}
        table = table_of(generator.multinomial(FIRST_ROLLOUTS, truth), outputs)
        brier = table.metric(table.leading, table.strata, formula="brier")
        estimate = next(worth_in_rollouts(table, brier))
        estimates.append((estimate.value, estimate.ci_low, estimate.ci_high))
    value, low, high = np.array(estimates).T
    covered = np.mean((low <= rollouts) & (rollouts <= high))
    print(
        f"A forecast of {rollouts} rollouts has a median worth of {np.median(value):.2f} "
        f"[{np.median(low):.2f}, {np.median(high):.2f}], with a coverage of {covered:.1%}."
    )


def draw_adaptively(generator: Generator, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return one response's counts after the first round of `--precision`, and after the last."""
    rounds = [np.zeros(truth.shape, int)]
    while (draws := internal.next_draws(rounds[-1], internal.DEFAULT_PRECISION)).any():
        rounds.append(rounds[-1] + generator.multinomial(draws, truth))
    return rounds[1], rounds[-1]


def adaptive_draws(generator: Generator, responses: int) -> None:
    truth = true_distributions(generator, responses)
    drawn = [draw_adaptively(generator, rows) for rows in np.split(truth, responses)]
    first, last = (np.concatenate(counts) for counts in zip(*drawn, strict=True))
    outputs = {"reader": generator.multinomial(5, truth) / 5}
    print(f"\nWith --precision, the true ceiling is {truth.prod(1).mean():.4f} and the worth is 5.")
    for name, counts in (("the first rollouts", first), ("all rollouts", last)):
        table = table_of(counts, outputs)
        brier = table.metric(table.leading, table.strata, formula="brier")
        best, reader = next(ceiling(table, brier)), next(worth_in_rollouts(table, brier))
        print(
            f"From {name}, {counts.sum(1).mean():.1f} a boundary, they are {best.value:.4f} and "
            f"{reader.value:.2f} [{reader.ci_low:.2f}, {reader.ci_high:.2f}]."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    runs = parser.parse_args().runs
    generator = np.random.default_rng(0)
    for responses in (12, 30, 150):
        false_yeses(generator, responses, runs)
    print()
    for rollouts in (1, 5, 20):
        worth(generator, rollouts, runs)
    adaptive_draws(generator, 2 * runs)


if __name__ == "__main__":
    main()
