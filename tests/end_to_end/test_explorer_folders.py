"""An `Explorer` on the folders of a study gives that study's own guesses and rollouts."""

from collections import Counter
from dataclasses import replace

import pytest

import psc_capture
import psc_maps
from psc_core import (
    Division,
    Explorer,
    Futures,
    PscError,
    RolloutSet,
    Store,
    compare_rollouts,
    decode,
    internal,
    load_forecast,
    load_model,
    outcome_curve,
    read_predictions,
)
from psc_core.exploring.branch import Share
from psc_maps.outcomes.matching import Pattern
from psc_maps.outcomes.named import NamedOutcome
from support.exploring import examples_by_document, finish, values
from support.scans import save_forecast, write_rows

OUTCOME = "matches:e"


@pytest.fixture(scope="module")
def study(tmp_path_factory, llama, corpus):
    """A folder that is laid out as a study's, with a cross-validated map and a forecast."""
    folder = tmp_path_factory.mktemp("study")
    store = folder / "activations"
    psc_capture.capture(corpus, llama, store, held_out=0.2, system="Be kind.")
    checkpoint = folder / "maps" / "tides.safetensors"
    psc_maps.fit_map(store, checkpoint, autoencoder="hashed")
    for name, decoder, settings in [
        ("mapped", "map", {"options": {"checkpoint": checkpoint}}),
        ("short", "continuation", {"options": {"max_new_tokens": 3}}),
        ("cheat", "cheat", {"options": {"max_new_tokens": 1}, "limit": 1}),
        ("mixed", "map", {"options": {"checkpoint": checkpoint}, "shuffle": "across"}),
    ]:
        output = folder / "predictions" / f"{name}.parquet"
        decode(store, decoder, output, name=name, split="all", seed=5, **settings)
    trained_on = [internal.prompt_key("Write 2")]
    settings = {"store": Store(store).origin}
    save_forecast(folder / "bad", llama, pooling="mean", trained_on=trained_on, settings=settings)
    return folder


def test_a_transcript_gets_the_guesses_of_its_study(study, llama, tmp_path):
    explorer = Explorer.open(study)
    overview = explorer.overview
    assert [decoder.name for decoder in overview.decoders] == ["mapped", "short"]
    assert ([forecast.name for forecast in overview.forecasts], overview.transcripts) == (
        ["bad"],
        40,
    )
    assert [found.id for found in explorer.transcripts("WRITE 2", limit=2)] == ["d2", "d20"]

    branch = explorer.open_transcript("d2")
    finish(explorer.read(branch), explorer.guess(branch))
    examples = examples_by_document(Store(study / "activations"))["d2"]
    assert branch.prompt_tokens + branch.tokens == list(examples[0].tokens)
    assert [unit.text for unit in branch.units] == [example.reference for example in examples]
    for name in ("mapped", "short"):
        rows = read_predictions(study / "predictions" / f"{name}.parquet")
        expected = [row.text for row in rows if row.document == "d2"]
        assert [unit.guesses[name].text for unit in branch.units] == expected
    streams = Store(study / "activations").activations_of(examples, ["mlp.1"])[:, 0]
    assert values(branch) == pytest.approx(load_forecast(study / "bad").follow(streams), abs=1e-5)
    assert [note.split(" has")[0] for note in branch.notes[1:]] == ["The forecast bad"]
    assert explorer.open_transcript("d2") is branch
    assert explorer.begin("Write 2").prompt_tokens == branch.prompt_tokens

    explorer.save_corpus(tmp_path / "saved.parquet")
    psc_capture.capture(tmp_path / "saved.parquet", llama, tmp_path / "store")
    [again] = examples_by_document(Store(tmp_path / "store")).values()
    assert (again[0].tokens, again[0].group) == (examples[0].tokens, examples[0].group)


def test_rollouts_and_their_shares_are_those_of_resample(study, tmp_path):
    settings = {"limit": 1, "samples": 10, "max_new_tokens": 3, "temperature": 1}
    psc_maps.resample(study / "activations", OUTCOME, tmp_path, **settings)
    explorer = Explorer.open(study, temperature=1, seed=0)
    branch = explorer.open_transcript("d0")
    finish(explorer.roll_out(branch, None, OUTCOME, 10, max_new_tokens=3))

    stored = internal.read_parquet(tmp_path / "rollouts.parquet").to_pandas()
    sets = [unit.rollouts[0] for unit in branch.units]
    assert [sample.text for rollouts in sets for sample in rollouts.samples] == list(stored.text)
    [counts] = Futures(tmp_path).counts()
    assert [rollouts.actual for rollouts in sets] == [row["actual"] for row in counts.boundaries]
    curves = [outcome_curve(stretch.counts) for stretch in counts.stretches()]
    for field in ("probability", "low", "high"):
        expected = [row for curve in curves for row in getattr(curve, field).tolist()]
        assert [[getattr(share, field) for share in one.shares] for one in sets] == expected


def test_a_forecast_finds_its_store(study):
    explorer = Explorer.open(study / "bad")
    assert len(explorer.transcripts(limit=None)) == 40
    assert [decoder.name for decoder in explorer.overview.decoders] == ["continuation"]


def test_a_mix_of_models_or_units_is_refused(study, llama, gpt2, tmp_path):
    other_model = save_forecast(tmp_path / "model", gpt2)
    other_unit = save_forecast(tmp_path / "unit", llama, division=replace(Division(), unit="line"))
    (tmp_path / "empty").mkdir()
    for fault, folders, settings in [
        ("only the folders of one model", [study, other_model], {}),
        ("mean nothing to another", [study], {"model": gpt2}),
        ("is of the unit paragraph, but .* line", [study, other_unit], {}),
        ("unit line was asked for", [study], {"unit": "line"}),
        ("holds no store", [tmp_path / "empty"], {}),
        ("does not exist", [tmp_path / "absent"], {}),
        ("Name a model", [], {}),
    ]:
        with pytest.raises(PscError, match=fault):
            Explorer.open(*folders, **settings)


def of_counts(**counts):
    shares = [
        Share(outcome=name, count=count, probability=0, low=0, high=1)
        for name, count in counts.items()
    ]
    samples = [
        internal.Sample(text="", outcome=name, finished=True) for name in Counter(counts).elements()
    ]
    return RolloutSet(outcome="answer", shares=shares, samples=samples)


def test_two_spellings_of_one_outcome_make_no_shift(monkeypatch):
    def are_same(self, first, second):
        return first.lower() == second.lower()

    monkeypatch.setattr(type(NamedOutcome("answer").declared), "are_same", are_same)
    shifts = compare_rollouts(of_counts(Paris=12, Rome=4), of_counts(paris=6, ROME=2))
    assert [(shift.outcome, shift.counts, shift.difference) for shift in shifts] == [
        ("Paris", (12, 6), 0),
        ("Rome", (4, 2), 0),
    ]


def test_two_sets_are_compared_by_newcombes_interval():
    # Newcombe (1998), table II, method 10: 56/70 - 48/80, and 5/56 - 0/29.
    shift, _ = compare_rollouts(of_counts(a=48, b=32), of_counts(a=56, b=14))
    assert (shift.difference, shift.low, shift.high) == pytest.approx(
        (0.2, 0.0524, 0.3339), abs=1e-4
    )
    shift, _ = compare_rollouts(of_counts(b=29), of_counts(a=5, b=51))
    assert (shift.low, shift.high) == pytest.approx((-0.0381, 0.1926), abs=1e-4)


def test_a_regular_expression_cannot_hang(monkeypatch):
    monkeypatch.setattr("psc_maps.outcomes.matching._MOST_SECONDS", 0.05)
    with pytest.raises(PscError, match="takes too long"):
        Pattern("(a|a)+$").first_match("a" * 60 + "!", goes_on=False)
    for source in ("(" * 30 + "a" + ")+" * 30, "(a{999})(?i){999}", "(?#[)(a{999}){999}(?#])"):
        with pytest.raises(PscError, match="repeats multiply"):
            Pattern(source)
    assert Pattern(r"\d{4}-" * 12).first_match("2024-" * 12, goes_on=False) == 0


def test_a_turn_that_reasons_is_opened_edited_and_saved_in_its_own_tokens(smollm3, tmp_path):
    thought = "<think>\nTwo and three. So 5.\n</think>\n\nIt is 5. Done."
    turns = [("user", "Hi."), ("assistant", "Hello."), ("user", "Add."), ("assistant", thought)]
    row = {"id": "c", "messages": [{"role": role, "content": text} for role, text in turns]}
    settings = {"unit": "sentence", "section": "all"}
    psc_capture.capture(
        write_rows(tmp_path / "c.jsonl", [row]), smollm3, tmp_path / "a", **settings
    )
    examples = examples_by_document(Store(tmp_path / "a"))["c~t1"]

    explorer = Explorer.open(tmp_path / "a", decoders=[])
    branch = explorer.open_transcript("c~t1")
    units = [(unit.section, unit.text) for unit in branch.units]
    assert units == [(example.section, example.reference) for example in examples]
    assert [message["role"] for message in branch.messages] == ["context"]
    typed = explorer.begin(row["messages"])
    assert typed.prompt_tokens + typed.tokens == list(examples[0].tokens)
    changed = explorer.edit(branch, 1, "So 6.", keep_rest=True)
    shortened = explorer.edit(branch, 1, "", keep_rest=True)
    assert changed.text == branch.text.replace("So 5", "So 6")
    assert shortened.text == branch.text.replace(" So 5.", "")
    [closing] = load_model(smollm3).tokenize("</think>")
    assert closing in set(changed.tokens) & set(shortened.tokens)

    explorer.save_corpus(tmp_path / "saved.jsonl")
    psc_capture.capture(tmp_path / "saved.jsonl", smollm3, tmp_path / "b", **settings)
    stored = examples_by_document(Store(tmp_path / "b"))
    for saved in explorer.exploration.branches:
        assert list(stored[saved.id][0].tokens) == saved.prompt_tokens + saved.tokens
        assert [e.reference for e in stored[saved.id]] == [unit.text for unit in saved.units]
