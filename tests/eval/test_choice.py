"""The best of several decoders or points is tested on groups that did not pick it."""

import numpy as np
import pandas as pd
import pytest

from psc_core.internal import folds_of_groups
from psc_eval import Results
from psc_eval.statistics.choice import chosen_against_shuffles, chosen_on_curves
from psc_eval.statistics.score_table import RunScores, ScoreTable


def table_of(scores, x=None):
    """From `[examples, decoders, 2]`: each decoder's scores and its shuffle's. Two are a group."""
    examples, count, _ = scores.shape
    pairs = {f"d{n}": f"d{n}-shuffled" for n in range(count)}
    run = RunScores(
        answers=pd.DataFrame(),
        scores=pd.DataFrame(),
        true_tokens={},
        shuffled=set(pairs.values()),
        smaller=set(),
        on_training_curve=set(),
        copies=[],
        copied_body=set(),
        controls={name: [control] for name, control in pairs.items()},
        shuffles_of_candidates={"across": pairs},
        cross_validated=set(),
        better={"one": "higher"},
    )
    values = scores.reshape(examples, 2 * count, 1)
    everywhere = np.ones(values.shape[:2], bool)
    return ScoreTable(
        run=run,
        condition=None,
        x=x,
        examples=pd.DataFrame({"group": [f"g{n // 2}" for n in range(examples)]}),
        decoders=[name for pair in pairs.items() for name in pair],
        metrics=["one"],
        asked=everywhere,
        answered=everywhere,
        values=values,
        best=values,
        failed=np.zeros_like(values),
    )


@pytest.mark.parametrize("decoders", [8, 24])
def test_the_best_of_many_useless_decoders_is_rarely_ahead(decoders):
    runs = np.random.default_rng(0).normal(size=(100, 30, decoders, 2))
    leads = [next(chosen_against_shuffles(table_of(scores), "one")).lead for scores in runs]
    assert leads.count(1) <= 5


def test_each_fold_is_scored_by_the_decoder_that_the_other_folds_chose():
    scores = np.random.default_rng(1).normal(size=(60, 6, 2))
    table = table_of(scores)
    gains = scores[..., 0] - scores[..., 1]
    folds = table.examples["group"].map(folds_of_groups(table.examples["group"])).to_numpy()
    held_out = [gains[n, gains[folds != fold].mean(0).argmax()] for n, fold in enumerate(folds)]
    [chosen] = chosen_against_shuffles(table, "one")
    assert chosen.value == pytest.approx(np.mean(held_out))
    assert chosen.value < gains.mean(0).max()
    assert chosen.method == f"d{gains.mean(0).argmax()}"


def test_a_choice_widens_the_interval_and_a_single_candidate_does_not():
    scores = np.random.default_rng(0).normal(size=(60, 8, 2))
    scores[:, 0, 0] += 3
    [among_many] = chosen_against_shuffles(table_of(scores), "one")
    [alone] = chosen_against_shuffles(table_of(scores[:, :1]), "one")
    assert (among_many.method, among_many.lead) == ("d0", 1)
    widening = (among_many.ci_high - among_many.ci_low) / (alone.ci_high - alone.ci_low)
    assert widening == pytest.approx(2**0.5)


def test_a_flat_curve_rarely_has_a_clear_peak_or_a_clear_lead():
    runs = np.random.default_rng(0).normal(size=(30, 12, 30, 1, 2))
    clear = []
    for points in runs:
        tables = [table_of(scores, float(x)) for x, scores in enumerate(points)]
        clear += [test.lead > 0 for test in chosen_on_curves(tables) if test.part != "lowest"]
    assert np.mean(clear) <= 0.05


@pytest.mark.parametrize(("rise", "is_clear"), [(0, False), (3, True)])
def test_a_probe_changes_clearly_only_if_held_out_groups_show_it(scored, db, rise, is_clear):
    noise = np.random.default_rng(0).normal(size=(4, 20))
    noise[:, 0] = [0, 0, 0, 9]
    scored(
        [
            {"example": n, "x": x, "text": str(noise[x, n] + rise * x)}
            for x, n in np.ndindex(noise.shape)
        ]
    )
    assert ("no clear change" not in repr(Results(db))) == is_clear
