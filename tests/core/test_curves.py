"""Outcome curves, unit effects, commitment points and adaptive draws."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from psc_core import PscError, outcome_curve
from psc_core.curves.grid import Grid, diffusion
from psc_core.internal import (
    DEFAULT_PRECISION,
    commitment_point,
    expected_draws,
    next_draws,
    significant_effects,
    unit_effects,
)
from support.tables import shared

POSITIONS = np.arange(20)
SHAPES = {
    "flat": np.full(20, 0.3),
    "step": np.where(POSITIONS < 8, 0.2, 0.6),
    "drift": np.linspace(0.1, 0.9, 20),
    "zigzag": np.where(POSITIONS % 2, 0.3, 0.6),
    "spike": np.where(POSITIONS == 9, 0.6, 0.2),
}


def two_outcomes(probability):
    return np.column_stack([probability, 1 - np.asarray(probability)])


def draw_to_precision(truth, rng, precision=DEFAULT_PRECISION, **options):
    counts = np.zeros(truth.shape, dtype=int)
    while (more := next_draws(counts, precision, **options)).any():
        counts += rng.multinomial(more, truth)
    return counts


def error_of(counts, truth):
    return np.abs(outcome_curve(counts).probability - truth).sum(axis=1).mean() / 2


def test_the_random_walk_is_a_wright_fisher_martingale():
    grid = Grid(48)
    chances = diffusion(grid, 0.1)
    mean, variance = grid.moments(chances)
    assert mean == pytest.approx(grid.points, abs=1e-8)
    assert variance == pytest.approx(mean * (1 - mean) * (1 - np.exp(-0.04)), abs=1e-6)


@pytest.mark.parametrize("outcomes", [2, 20])
def test_the_prior_is_a_beta_distribution(outcomes):
    grid = Grid(48)
    masses = np.diff(stats.beta.cdf(grid.edges, 1 / outcomes, 1 - 1 / outcomes))
    assert grid.sparse_prior(outcomes) == pytest.approx(masses, rel=0.02)


@pytest.mark.parametrize(("hits", "draws"), [(7, 20), (30, 100), (1200, 5000)])
def test_a_single_boundary_gets_about_the_jeffreys_interval(hits, draws):
    curve = outcome_curve([[hits, draws - hits]])
    low, high = stats.beta.ppf([0.025, 0.975], hits + 0.5, draws - hits + 0.5)
    estimates = [curve.low[0, 0], curve.probability[0, 0], curve.high[0, 0]]
    assert estimates == pytest.approx([low, hits / draws, high], abs=0.04 * (high - low))


@pytest.mark.parametrize(
    "counts",
    [
        [[5]],
        [[0, 0, 0]],
        [[3, 1], [0, 0], [0, 4]],
        [[10**6, 0], [0, 10**6], [10**6, 10**6]],
        np.eye(40)[:6],
        pd.DataFrame({"A": [1, 2], "B": [3, 0], "never": [0, 0]}),
    ],
)
def test_any_table_gives_distributions_within_their_intervals(counts):
    curve = outcome_curve(counts)
    assert curve.probability.shape == np.shape(counts)
    assert curve.probability.sum(axis=1) == pytest.approx(1)
    ordered = np.stack([0 * curve.low, curve.low, curve.probability, curve.high, curve.high**0])
    assert (np.diff(ordered, axis=0) >= 0).all()
    effects = unit_effects(counts)
    assert ((effects.low <= effects.effect) & (effects.effect <= effects.high)).all()
    assert significant_effects([effects])[0].shape == np.asarray(counts)[1:].shape


def test_draws_that_all_agree_leave_room_for_another_outcome():
    assert outcome_curve([[5]]).low[0, 0] < 0.7


def test_columns_of_zeros_hardly_change_a_curve():
    counts = np.array([[3, 1], [2, 2], [0, 4]])
    padded = outcome_curve(np.pad(counts, ((0, 0), (0, 50))))
    assert padded.probability[:, :2] == pytest.approx(outcome_curve(counts).probability, abs=0.03)


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ([1, 2], "shape"),
        ([[1, 2], [3]], "not a table of numbers"),
        ([["A", "B"]], "not a table of numbers"),
        ([[1, -1]], "outcome 1 at boundary 0 is -1"),
        ([[0.25, 0.75]], "whole numbers"),
        ([[1, np.nan]], "is nan"),
    ],
)
def test_bad_counts_are_refused(counts, message):
    with pytest.raises(PscError, match=message):
        outcome_curve(counts)


@pytest.mark.parametrize(
    ("shape", "gain"), [("flat", 2.5), ("step", 2), ("drift", 1.7), ("zigzag", 0.9), ("spike", 2)]
)
def test_pooling_lowers_the_error_and_the_intervals_hold(shape, gain):
    truth = two_outcomes(SHAPES[shape])
    counts = np.random.default_rng(0).multinomial(25, truth, (60, len(truth)))
    curves = [outcome_curve(table) for table in counts]
    error = np.mean([np.abs(curve.probability - truth) for curve in curves])
    assert gain * error < np.abs(counts / 25 - truth).mean()
    is_held = np.array([(curve.low <= truth) & (truth <= curve.high) for curve in curves])
    assert is_held.mean() >= 0.9
    assert is_held[:, 7:11].mean() >= 0.9


def test_few_draws_match_a_hundred_on_real_traces():
    table = pd.read_parquet(shared("outcome-draws.parquet"))
    table = table.sort_values(["document", "boundary", "sample"])
    table["code"], names = pd.factorize(table["outcome"])
    errors = {"plain": [], "even": [], "adaptive": []}
    spent = []
    for _, rows in table.groupby("document"):
        running = np.eye(len(names))[rows["code"].to_numpy().reshape(-1, 200)].cumsum(axis=1)
        unseen = (running[:, 199] - running[:, 99]) / 100
        counts = np.zeros_like(unseen)
        while (more := next_draws(counts, DEFAULT_PRECISION, most=100)).any():
            counts = running[np.arange(len(counts)), counts.sum(axis=1).astype(int) + more - 1]
        spent.extend(counts.sum(axis=1))
        errors["plain"].extend(running[:, 99] / 100 - unseen)
        errors["even"].extend(outcome_curve(running[:, 24]).probability - unseen)
        errors["adaptive"].extend(outcome_curve(counts).probability - unseen)
    squared = {name: np.square(values).mean() for name, values in errors.items()}
    assert max(squared["even"], squared["adaptive"]) <= squared["plain"]
    assert np.mean(spent) <= 18


def test_nothing_is_flagged_on_flat_curves_under_adaptive_draws():
    rng = np.random.default_rng(0)
    truths = [np.tile(rng.dirichlet(np.ones(3)), (8, 1)) for _ in range(60)]
    effects = [unit_effects(draw_to_precision(truth, rng)) for truth in truths]
    assert not np.any(significant_effects(effects))
    assert np.mean([significant_effects([response])[0].any() for response in effects]) <= 0.05


def test_a_rare_answer_that_turns_up_twice_is_no_effect():
    counts = np.zeros((12, 13))
    counts[:, 0] = 8
    counts[np.arange(12), np.arange(1, 13)] = 2
    assert not np.any(significant_effects([unit_effects(counts)]))


def test_a_jump_is_flagged_at_its_own_unit():
    rng = np.random.default_rng(0)
    truth = two_outcomes([0.2] * 4 + [0.7] * 4)
    effects = [unit_effects(draw_to_precision(truth, rng)) for _ in range(40)]
    flags = np.array(significant_effects(effects))
    assert flags[:, 3].mean() > 0.8
    assert flags[:, 3].sum() >= 0.95 * flags.sum()
    change = np.diff(truth, axis=0)
    assert np.mean([(each.low <= change) & (change <= each.high) for each in effects]) >= 0.9


def test_an_effect_of_many_draws_gets_about_the_normal_interval():
    effects = unit_effects([[80, 320], [280, 120]])
    margin = 1.96 * np.sqrt((0.2 * 0.8 + 0.7 * 0.3) / 400)
    estimates = [effects.low[0, 0], effects.effect[0, 0], effects.high[0, 0]]
    assert estimates == pytest.approx([0.5 - margin, 0.5, 0.5 + margin], abs=0.006)


def test_responses_without_steps_have_no_effects():
    responses = [unit_effects([[3, 1]]), unit_effects(np.zeros((0, 2)))]
    assert [flags.shape for flags in significant_effects(responses)] == [(0, 2), (0, 2)]
    assert significant_effects([]) == []


@pytest.mark.parametrize(
    ("probability", "point"),
    [([0.5, 0.95, 0.8, 0.9, 1.0], 3), ([0.9, 0.99], 0), ([0.95, 0.89], None)],
)
def test_commitment_is_where_the_final_outcome_stays_likely(probability, point):
    assert commitment_point(two_outcomes(probability), 0) == point


@pytest.mark.parametrize("final", [2, -1, "A"])
def test_a_final_outcome_must_be_a_column(final):
    with pytest.raises(PscError, match="index of its column"):
        commitment_point([[0.5, 0.5]], final)


@pytest.mark.parametrize("precision", [0.06, 0.04])
def test_a_restless_response_ends_at_about_the_precision(precision):
    rng = np.random.default_rng(0)
    truths = rng.dirichlet(np.ones(3), (20, 10))
    errors = [error_of(draw_to_precision(truth, rng, precision), truth) for truth in truths]
    assert np.mean(errors) == pytest.approx(precision, rel=0.15)


def test_draws_go_where_the_curve_is_unsure():
    truth = two_outcomes([0.5] * 6 + [1.0] * 6)
    draws = draw_to_precision(truth, np.random.default_rng(0)).sum(axis=1)
    assert draws[:6].mean() > 2 * draws[8:].mean()
    assert draws.min() >= 4


def test_draws_do_not_depend_on_the_columns_order_or_on_empty_ones():
    counts = np.random.default_rng(0).multinomial(4, np.ones(9) / 9, 6)
    rearranged = np.pad(counts[:, ::-1], ((0, 0), (2, 1)))
    assert next_draws(counts, 0.05).any()
    assert np.array_equal(next_draws(counts, 0.05), next_draws(rearranged, 0.05))
    assert next_draws(np.zeros((3, 0)), DEFAULT_PRECISION).tolist() == [4, 4, 4]


def test_no_boundary_gets_more_than_the_most_draws():
    truth = two_outcomes(SHAPES["zigzag"])
    draws = draw_to_precision(truth, np.random.default_rng(0), 0.03, most=30).sum(axis=1)
    assert draws.max() == 30
    assert expected_draws(0.03, most=30) == 30


def test_a_tail_of_stray_answers_does_not_drive_up_the_draws():
    truth = np.tile([0.4, *[0.006] * 100], (8, 1))
    draws = draw_to_precision(truth, np.random.default_rng(0)).sum(axis=1)
    assert draws.mean() < 2 * expected_draws(DEFAULT_PRECISION)


@pytest.mark.parametrize("precision", [0, -0.1, 5, float("nan")])
def test_a_precision_must_be_an_error_between_0_and_1(precision):
    with pytest.raises(PscError, match="precision"):
        next_draws([[1, 1]], precision)
