"""`psc resample` on a scripted model, whose futures are known."""

import re
from collections import Counter
from dataclasses import replace

import duckdb
import numpy as np
import pyarrow.parquet as pq
import pytest
from transformers import AutoTokenizer

from psc_capture.backends.generator import NnsightGenerator
from psc_core import Futures, PscError, Workers, internal
from psc_maps.rollouts.meaning import MeaningComparer, numbers_in
from psc_maps.rollouts.settings import Resample
from psc_maps.stages.resample import ResamplePlan
from support import dice
from support.completions_server import completions_server
from support.dice import table

CHANCES = [0.5, 1.0, 0.5, 0.0, 0.5, 0.5]


@pytest.fixture(scope="module")
def throws(tmp_path_factory, llama):
    return dice.write_store(tmp_path_factory.mktemp("dice"), llama, CHANCES)


@pytest.fixture(autouse=True)
def script(llama, monkeypatch):
    script = dice.Script(AutoTokenizer.from_pretrained(llama))
    monkeypatch.setattr(NnsightGenerator, "generate", script)
    return script


def plan(store, folder, outcome="correct:gold", **settings):
    """The stage without its report."""
    return ResamplePlan(Resample(store, outcome, folder, **settings))


def resample(*arguments, **settings):
    return plan(*arguments, **settings).execute()


def rows(folder, name="rollouts"):
    return pq.read_table(folder / f"{name}.parquet").to_pylist()


def test_the_command_draws_exactly_so_many_from_each_boundarys_tokens(psc, throws, script):
    result = psc("resample", throws, "--outcome", "correct:gold", "-o", "out", "--samples", 5)
    sent = Counter(tuple(request.tokens) for call in script.calls for request in call)
    assert sent == {tuple(example.seen_tokens): 5 for example in throws.examples(0)}
    assert len(script.calls) == 1
    assert len(set(script.seeds)) == 120

    with duckdb.connect("out/results.duckdb", read_only=True) as database:
        drawn = database.sql("FROM rollouts").df()
    assert len(drawn) == 120
    assert set(drawn.condition) == {"plain"}
    assert list(drawn.outcome == "true") == list(drawn.text.str.endswith("is 1."))
    assert list(drawn.text) == [script.tokenizer.decode(tokens) for tokens in drawn.tokens]
    expected = int(re.search(r"about ([\d,]+) tokens in 120", result.err)[1].replace(",", ""))
    assert expected == pytest.approx(drawn.tokens.map(len).sum() + 120, rel=0.05)


def test_the_counts_follow_the_models_chances_and_end_at_the_true_outcome(throws, tmp_path):
    futures = resample(throws, tmp_path, samples=200, limit=1)
    [document] = futures.counts()
    assert document.outcomes == ["false", "true"]
    np.testing.assert_allclose(document.counts[:, 1] / 200, [0.5, 0.5, 1, 1], atol=0.1)
    assert [row["actual"] for row in document.boundaries] == ["true"] * 4
    assert [row["settles"] for row in document.boundaries] == [False, False, False, True]
    assert len(document.stretches()) == 1


def test_a_unit_that_holds_the_match_ends_a_stretch(throws, tmp_path):
    [document] = resample(throws, tmp_path, "matches:shows 1", samples=2, limit=1).counts()
    before, after = document.stretches()
    assert [row["actual"] for row in before.boundaries] == ["true", "true"]
    assert after.counts[:, after.outcomes.index("false")].tolist() == [2, 2]


def test_a_rollout_that_is_cut_off_is_unfinished(throws, tmp_path, script):
    last_unit = throws.examples(0)[3].reference_tokens
    resample(throws, tmp_path, samples=2, limit=1, max_new_tokens=len(last_unit) + 1)
    drawn = table(tmp_path)
    assert list(drawn.outcome) == ["unfinished"] * 6 + ["true"] * 2
    assert list(drawn.finished) == [False] * 6 + [True] * 2


def test_next_holds_the_unit_alone(throws, tmp_path):
    resample(throws, tmp_path, "next", limit=1)
    drawn = table(tmp_path)
    assert list(drawn.text) == list(drawn.outcome)
    assert drawn.finished.all()
    assert set(drawn[drawn.example == "d0:1"].text) == {"The die shows 1.", "The die shows 2."}
    assert set(drawn[drawn.example == "d0:2"].text) == {"Let me pause."}


def test_by_default_it_draws_until_the_curve_is_precise(throws, tmp_path):
    varied, certain = resample(throws, tmp_path, limit=2).counts()
    for document in (varied, certain):
        assert not internal.next_draws(document.counts, internal.DEFAULT_PRECISION).any()
    assert varied.counts.sum() > 1.5 * certain.counts.sum()


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ({"samples": 2, "limit": 2}, {"samples": 5, "limit": 4}),
        ({"samples": 3, "split": "test"}, {"samples": 3}),
        ({"samples": 3, "screen": 12, "limit": 1}, {"samples": 3, "screen": 12, "limit": 3}),
    ],
)
def test_more_is_added_without_redoing_any(throws, tmp_path, script, first, then):
    resample(throws, tmp_path / "grown", **first)
    assert not plan(throws, tmp_path / "grown", **first).status()
    assert plan(throws, tmp_path / "grown", **then).status()
    resample(throws, tmp_path / "grown", **then)
    assert len(script.seeds) == len(set(script.seeds))
    resample(throws, tmp_path / "whole", **then)
    for name in ("rollouts", "boundaries"):
        assert rows(tmp_path / "grown", name) == rows(tmp_path / "whole", name)


def test_a_finer_precision_adds_and_fewer_samples_lose_nothing(throws, tmp_path, script):
    resample(throws, tmp_path, precision=0.15, limit=2)
    coarse = rows(tmp_path)
    futures = resample(throws, tmp_path, precision=0.04, limit=2)
    assert len(coarse) < len(rows(tmp_path)) == len(set(script.seeds)) == len(script.seeds)
    assert all(row in rows(tmp_path) for row in coarse)
    digest = futures.digest
    assert not plan(throws, tmp_path, samples=1, limit=1).status()
    assert resample(throws, tmp_path, samples=1, limit=1).digest == digest


@pytest.mark.parametrize("calls_done", [0, 1, 3, 5])
def test_a_killed_run_resumes_with_the_same_calls(throws, tmp_path, script, calls_done):
    settings = {"precision": 0.06, "limit": 3, "workers": Workers(part_size=16)}
    resample(throws, tmp_path / "whole", **settings)
    whole_calls, script.calls = script.calls, []
    script.dies_at_call = calls_done
    with pytest.raises(KeyboardInterrupt):
        resample(throws, tmp_path / "killed", **settings)
    assert plan(throws, tmp_path / "killed", **settings).status()
    resample(throws, tmp_path / "killed", **settings)
    assert script.calls == whole_calls
    assert rows(tmp_path / "killed") == rows(tmp_path / "whole")
    files = sorted(file.name for file in (tmp_path / "killed").iterdir())
    assert files == ["boundaries.parquet", "rollouts.parquet"]


def test_a_smaller_limit_after_a_kill_keeps_the_other_documents_rollouts(throws, tmp_path, script):
    script.dies_at_call = 3
    with pytest.raises(KeyboardInterrupt):
        resample(throws, tmp_path, samples=3, workers=Workers(part_size=9))
    resample(throws, tmp_path, samples=3, limit=1)
    assert set(table(tmp_path).document) == {"d0"}
    resample(throws, tmp_path, samples=3)
    assert len(script.seeds) == len(table(tmp_path)) == 72


def test_a_damaged_table_is_made_again(throws, tmp_path):
    futures = resample(throws, tmp_path, samples=2)
    whole = rows(tmp_path)
    futures.rollouts_file.write_bytes(futures.rollouts_file.read_bytes()[:500])
    assert "damaged" in plan(throws, tmp_path, samples=2).status()
    resample(throws, tmp_path, samples=2)
    assert rows(tmp_path) == whole


def test_shards_give_what_one_process_gives(throws, tmp_path, script):
    settings = {"precision": 0.1, "screen": 12, "limit": 3}
    resample(throws, tmp_path / "shards", workers=Workers(shard=(1, 2)), **settings)
    with pytest.raises(PscError, match="no finished rollouts"):
        _ = Futures(tmp_path / "shards").provenance
    resample(throws, tmp_path / "shards", workers=Workers(shard=(2, 2)), **settings)
    assert len(script.seeds) == len(set(script.seeds))
    resample(throws, tmp_path / "alone", **settings)
    assert rows(tmp_path / "shards") == rows(tmp_path / "alone")


def test_a_dry_run_says_the_cost_and_writes_nothing(psc, throws, script, tmp_path):
    result = psc("resample", throws, "--outcome", "next", "-o", "out", "--samples", 3, "--dry-run")
    assert "tokens in 72 rollouts" in result.err
    assert not script.calls
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("other", "named"),
    [
        ({"outcome": "next"}, "outcome was correct:gold, now next"),
        ({"seed": 1}, "seed was 0, now 1"),
        ({"temperature": 1.0}, "temperature was 0.3, now 1"),
        ({"max_new_tokens": 9}, "max_new_tokens was None, now 9"),
        ({"screen": 4}, "screen was None, now 4"),
    ],
)
def test_rollouts_of_another_kind_are_refused(throws, tmp_path, other, named):
    digest = resample(throws, tmp_path, samples=1).digest
    with pytest.raises(PscError, match=named):
        resample(throws, tmp_path, samples=2, **other)
    assert Futures(tmp_path).digest == digest


def test_another_store_and_a_foreign_folder_are_refused(throws, store, tmp_path):
    resample(throws, tmp_path / "out", "next", samples=1)
    with pytest.raises(PscError, match="store was"):
        resample(store, tmp_path / "out", "next", samples=1)
    with pytest.raises(PscError, match="holds no rollouts"):
        resample(throws, throws.path, samples=1)
    (tmp_path / "rollouts.parquet").write_text("Mine.")
    with pytest.raises(PscError, match="psc did not write it"):
        resample(throws, tmp_path, samples=1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"outcome": "remaining"}, "is a number"),
        ({"outcome": "correct:silver"}, "silver"),
        ({"samples": 2, "precision": 0.1}, "Leave one out"),
        ({"outcome": "next", "precision": 0.1}, "no curve"),
        ({"outcome": "next", "perturb": True}, "decided by that unit"),
        ({"same_meaning": 0.5}, "without --perturb"),
        ({"top_p": 0.0}, "top_p must be"),
    ],
)
def test_bad_settings_are_refused_before_any_work(throws, tmp_path, script, settings, message):
    with pytest.raises(PscError, match=message):
        resample(throws, tmp_path / "out", **settings)
    assert not script.calls
    assert not (tmp_path / "out").exists()


def test_an_unknown_sampling_is_said_to_be_assumed(throws, tmp_path, capsys):
    futures = resample(throws, tmp_path / "assumed", samples=1)
    assert "--temperature 0.3 --top-k 50" in capsys.readouterr().err
    assert any("is assumed" in remark for remark in futures.provenance.settings["remarks"])
    told = resample(throws, tmp_path / "told", samples=1, temperature=0.7, max_new_tokens=99)
    assert told.provenance.settings["sampling"]["temperature"] == 0.7
    assert not told.provenance.settings["remarks"]


def test_screening_keeps_varied_prompts_and_reuses_none_of_its_draws(throws, tmp_path):
    futures = resample(throws, tmp_path, samples=2, screen=128, limit=2)
    assert list(table(tmp_path).document.unique()) == ["d0", "d2"]
    assert len(table(tmp_path)) == 16
    screened = table(tmp_path, "choices")
    assert set(screened.example) == {"d0:0", "d1:0", "d2:0", "d3:0"}
    record = futures.provenance.settings["screening"]
    assert (record["prompts"], record["kept"]) == (3, 2)
    judged = screened[screened.document != "d3"]
    assert record["shares"]["true"] == pytest.approx((judged.outcome == "true").mean())


def test_screening_that_keeps_nothing_says_so(throws, tmp_path):
    with pytest.raises(PscError, match="Of 6 documents that were screened, 0 were kept"):
        resample(throws, tmp_path, "matches:think", screen=4)


def test_a_servers_errors_are_retried_and_never_counted(throws, llama, tmp_path, script):
    attempts = Counter()

    def answer(request):
        if "chance" not in script.tokenizer.decode(request["prompt"]):
            return [5, 6]
        attempts[request["seed"]] += 1
        if attempts[request["seed"]] == 1 and len(attempts) % 4 == 0:
            return 503
        tokens = script.tokens_after(request["prompt"], request["seed"])
        return [*tokens, script.tokenizer.eos_token_id]

    with completions_server(answer, script.tokenizer, {"id": llama}) as (address, _):
        resample(throws, tmp_path / "served", samples=2, limit=2, api_base=address, concurrency=1)
    assert max(attempts.values()) > 1
    served = table(tmp_path / "served")
    assert len(served) == 16
    assert served.finished.all()
    assert list(served.outcome == "true") == list(served.text.str.endswith("is 1."))
    assert address not in Futures(tmp_path / "served").provenance.model_dump_json()


def rates(folder, example):
    returns = table(folder, "returns")
    at_example = returns[returns.example == example].groupby("condition")
    return at_example.outcome_returns.mean().to_dict(), at_example.content_returns.mean().to_dict()


def test_perturbing_tells_a_model_that_comes_back_from_one_that_goes_on(
    throws, llama, encoder, tmp_path, script
):
    settings = {"samples": 40, "limit": 1, "perturb": True, "encoder": encoder}
    resample(throws, tmp_path / "implicit", **settings)
    outcomes, contents = rates(tmp_path / "implicit", "d0:1")
    assert outcomes == {"perturbed": 0, "kept": 1, "resampled": pytest.approx(0.5, abs=0.2)}
    assert contents["perturbed"] == 0

    stubborn = dice.write_store(tmp_path, llama, [0.5], "stubborn")
    futures = resample(stubborn, tmp_path / "explicit", same_meaning=0.9999, **settings)
    outcomes, contents = rates(tmp_path / "explicit", "d0:1")
    assert outcomes == {"perturbed": 1, "kept": 1, "resampled": 1}
    assert contents == {"perturbed": 1, "kept": 0, "resampled": pytest.approx(0.5, abs=0.2)}

    assert futures.provenance.settings["perturbing"] == {"boundaries": 3, "perturbed": 1}
    assert table(futures.path, "returns").groupby("condition").size().tolist() == [40] * 3
    perturbed = table(futures.path).query("condition == 'perturbed'")
    assert set(perturbed.inserted) == {"The die shows 2.\n\n"}
    assert perturbed.text.str.startswith("Let me pause.").all()
    prompt = script.calls[-1][0].tokens
    boundary = stubborn.examples(0)[1].seen_tokens
    assert prompt[: len(boundary)] == boundary
    assert script.tokenizer.decode(prompt[len(boundary) :]) == "The die shows 2.\n\n"


def test_a_unit_that_holds_the_match_is_perturbed_whatever_its_length(throws, encoder, tmp_path):
    settings = {"samples": 30, "limit": 1, "perturb": True, "encoder": encoder}
    resample(throws, tmp_path / "long", "matches:shows 1", **settings)
    outcomes, _ = rates(tmp_path / "long", "d0:1")
    assert outcomes == {"perturbed": 0, "kept": 1, "resampled": pytest.approx(0.5, abs=0.25)}

    resample(throws, tmp_path / "short", max_new_tokens=3, **settings)
    perturbed = table(tmp_path / "short").query("condition == 'perturbed'")
    assert set(perturbed.inserted) == {"The die shows 2.\n\n"}
    assert set(perturbed.tokens.map(len)) == {3}


def test_a_backend_that_ignores_a_requests_limit_is_held_to_it(
    throws, tmp_path, script, monkeypatch
):
    def generate(_, requests, sampling):
        unlimited = [replace(request, max_new_tokens=None) for request in requests]
        return script(unlimited, replace(sampling, max_new_tokens=999))

    monkeypatch.setattr(NnsightGenerator, "generate", generate)
    resample(throws, tmp_path, samples=2, limit=1, max_new_tokens=20)
    drawn = table(tmp_path)
    assert drawn.tokens.map(len).max() == 20
    assert list(drawn.outcome == "unfinished") == list(drawn.example != "d0:3")


def test_perturbing_can_be_added_to_a_finished_folder(throws, encoder, tmp_path, script):
    settings = {"samples": 3, "perturb": True, "encoder": encoder}
    resample(throws, tmp_path / "added", samples=3)
    assert plan(throws, tmp_path / "added", **settings).status()
    resample(throws, tmp_path / "added", **settings)
    assert not plan(throws, tmp_path / "added", **settings).status()
    assert len(script.seeds) == len(set(script.seeds))
    resample(throws, tmp_path / "whole", **settings)
    for name in ("rollouts", "returns"):
        assert rows(tmp_path / "added", name) == rows(tmp_path / "whole", name)
    with pytest.raises(PscError, match=r"same_meaning was 0\.8, now 0\.5"):
        resample(throws, tmp_path / "added", same_meaning=0.5, **settings)


@pytest.mark.parametrize(
    ("first", "second", "agree"),
    [
        ("So x = 42.", "So x = 43.", False),
        ("It is -3.", "It is 3.", False),
        ("It costs 1,200.50.", "The cost is 1200.5", True),
        ("2. Add 5-3.", "**Step 4:** Add 5 - 3.", True),
    ],
)
def test_units_agree_in_their_numbers_only_if_the_values_do(first, second, agree):
    assert (numbers_in(first) == numbers_in(second)) == agree


def test_one_calculation_means_the_same_in_any_wording(encoder):
    pairs = [
        ("So the total is 3 * 6 = 18.", "Tom bought 6 x 3 = 18 pens."),
        ("So the total is 3 * 6 = 18.", "So the total is 3 * 6 = 19."),
        ("Tom has 3 pens.", "Mia lost 3 boxes."),
    ]
    likenesses = MeaningComparer(str(encoder), 0.9999, "cpu").compare(pairs)
    assert [likeness.is_same for likeness in likenesses] == [True, False, False]
