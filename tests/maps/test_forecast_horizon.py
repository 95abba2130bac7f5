"""Cut-off responses: using a boundary never depends on its outcome."""

import json
import random
from itertools import count

import numpy as np
import pytest

import psc_capture
from psc_capture.store import plan
from psc_core import Division, Example, Generation, PscError, Store, load_model
from psc_maps.forecasts.labels import LabelledStore
from psc_maps.forecasts.target import HoldOut, Target
from psc_maps.forecasts.target_values import read_target_values
from psc_maps.outcomes.named import NamedOutcome
from psc_maps.outcomes.rollout_future import FutureBuilder

UNITS = ["I read it.", "Wait, no.", "# Plan", "That is fine, and so we go on."]
BUDGET = 60


@pytest.fixture
def capture(tmp_path, smollm3):
    numbers = count()

    def store_of(rows, **settings):
        name = f"store{next(numbers)}"
        corpus = tmp_path / f"{name}.jsonl"
        lines = [
            json.dumps({"id": f"d{n}", "prompt": f"Go {n}"} | row) for n, row in enumerate(rows)
        ]
        corpus.write_text("\n".join(lines))
        psc_capture.capture(corpus, smollm3, tmp_path / name, layers="0", **settings)
        return Store(tmp_path / name).with_cut_units()

    return store_of


@pytest.fixture
def without_cut_units(monkeypatch):
    """Makes `psc capture` begin a store as earlier releases did."""
    record = plan.internal.Manifest.of

    def as_before(*arguments, **fields):
        return record(*arguments, **fields | {"keeps_cut_units": False, "context": None})

    monkeypatch.setattr(plan.internal.Manifest, "of", as_before)
    return monkeypatch


def read(store, target, horizon=None, labels=None):
    source = LabelledStore(store, labels)
    names = source.schema.names
    return read_target_values(source, Target(target, names), HoldOut((), names), horizon)


def responses(total, opening=""):
    """Each goes on after a paragraph with the same chance."""
    draw = random.Random(0)
    rows = []
    for _ in range(total):
        units = [draw.choice(UNITS)]
        while draw.random() < 0.85:
            units.append(draw.choice(UNITS))
        thinking = opening.format("Hm. " * draw.randrange(1, 5))
        rows.append({"completion": thinking + "\n\n".join(units), "coin": draw.random() < 0.5})
    return rows


def cut(rows, model, budgets=(BUDGET,)):
    model = load_model(model)
    limited = []
    for number, row in enumerate(rows):
        budget = budgets[number % len(budgets)]
        tokens = model.tokenize(row["completion"])
        text = model.detokenize(tokens[:budget])
        limited.append(row | {"completion": text, "finished": len(tokens) < budget})
    return limited


def by_example(store, values):
    return dict(zip(store.rows(["example"])["example"].to_pylist(), values, strict=True))


@pytest.mark.parametrize(
    ("opening", "budgets"),
    [("", [BUDGET]), ("", [BUDGET, 2 * BUDGET]), ("<think>\n{}\n</think>\n\n", [BUDGET + 20])],
    ids=["one budget", "two budgets", "after reasoning"],
)
def test_the_outcomes_are_those_of_the_same_responses_uncut(capture, smollm3, opening, budgets):
    rows = responses(60, opening)
    whole, limited = capture(rows), capture(cut(rows, smollm3, budgets))
    assert 5 < limited.manifest.counts["cut"] < 50
    positions = {}
    for example in whole.examples(0):
        so_far = example.text[example.sections[0].start : example.seen]
        positions[example.id] = len(load_model(smollm3).tokenize(so_far))
    for target in (
        "remaining",
        "last",
        "kind",
        "matches:Wait",
        r"matches:no\.$",
        r"matches:\AWait",
    ):
        outcomes = read(limited, target)
        uncut = read(whole, target, outcomes.horizon)
        true_values = by_example(whole, uncut.values)
        values = by_example(limited, outcomes.values)
        used = {name for name, value in values.items() if value is not None}
        assert all(values[name] == true_values[name] for name in used)
        assert outcomes.withheld is None
        assert outcomes.follows_reasoning == bool(opening)
        assert outcomes.like_positions == (target in ("matches:Wait", r"matches:no\.$"))

        # The used boundaries are exactly those up to some position, however a response went on.
        furthest = max(positions[name] for name in used)
        assert used == {name for name, position in positions.items() if position <= furthest}
        left_out = f"{len(values) - len(used)} of {len(values)} examples had fewer than"
        assert left_out in " ".join(outcomes.remarks)


def test_the_default_horizon_is_half_of_the_budget_despite_a_stray(capture, smollm3):
    stray = {"completion": "I read", "finished": False}
    store = capture([*cut(responses(60), smollm3), stray])
    outcomes = read(store, "remaining")
    assert outcomes.horizon == BUDGET // 2
    assert "cut off long before any token limit" in " ".join(outcomes.remarks)
    assert read(store, r"matches:\A\s*Wait").horizon < 10
    with pytest.raises(PscError, match=f"fits no boundary.* at most {BUDGET} tokens"):
        read(store, "remaining", BUDGET + 1)
    with pytest.raises(PscError, match=r"were cut off.*is False at all"):
        read(store, "matches:Never")
    with pytest.raises(PscError, match="--horizon cannot take effect"):
        read(store, "coin", 5)


def test_without_a_token_limit_there_is_no_horizon(capture):
    store = capture([*responses(10), {"completion": "I read", "finished": False}])
    outcomes = read(store, "remaining")
    assert outcomes.horizon is None
    assert [value is None for value in outcomes.values] == store.rows(["cut_unit"])[0].to_pylist()


def test_the_end_of_the_context_is_a_limit_too(capture, smollm3):
    context = capture(responses(1)).manifest.context
    store = capture([*responses(5), {"completion": "Go on. " * context}], unit="turn")
    outcomes = read(store, "remaining")
    assert context // 3 < outcomes.horizon < context // 2
    assert outcomes.values[-1] == outcomes.horizon


def test_a_cut_off_response_with_a_label_stays_in(capture, smollm3):
    rows = cut(responses(40), smollm3)
    outcomes = read(capture(rows, unit="turn"), "coin")
    assert outcomes.values == [row["coin"] for row in rows]
    assert (outcomes.whole_response, outcomes.horizon, outcomes.withheld) == (True, None, None)

    unjudged = [row if row["finished"] else row | {"coin": None} for row in rows]
    assert "missing for 100% of what was cut off" in read(capture(unjudged), "coin").withheld
    thinned = [row if n % 2 else row | {"coin": None} for n, row in enumerate(rows)]
    assert read(capture(thinned), "coin").withheld is None


def test_labels_of_whole_units_are_used_where_a_unit_had_room(capture, smollm3, tmp_path):
    store = capture(cut(responses(40), smollm3))
    frame = Store(store.path).frame(["example", "reference"])
    frame.assign(short=frame["reference"].str.len() < 10).to_csv(tmp_path / "l.csv", index=False)
    outcomes = read(store, "short", labels=tmp_path / "l.csv")
    assert (outcomes.whole_response, outcomes.horizon, outcomes.withheld) == (False, None, None)
    assert "tokens of the budget left" in " ".join(outcomes.remarks)


def test_a_store_that_lacks_cut_off_responses_withholds(capture, smollm3, without_cut_units):
    rows = cut(responses(40), smollm3)
    turns, paragraphs = capture(rows, unit="turn"), capture(rows)
    lost = sum(not row["finished"] for row in rows)
    for target in ("coin", "remaining"):
        assert f"lacks {lost} of the 40 boundaries" in read(turns, target).withheld
        assert read(paragraphs, target).withheld is None


def test_a_store_that_was_begun_without_cut_units_is_finished_so(
    capture, smollm3, without_cut_units
):
    store = capture(cut(responses(10), smollm3))
    without_cut_units.undo()
    (store.path / "000000.parquet").unlink()
    psc_capture.capture(store.path.with_suffix(".jsonl"), smollm3, store.path, layers="0")
    assert len(store.rows(["example"])) == store.manifest.counts["examples"]


def test_cut_units_are_hidden_unless_asked_for_and_have_their_own_activations(capture, smollm3):
    rows = responses(10)
    whole, limited = capture(rows), capture(cut(rows, smollm3))
    frame = limited.frame(["example", "cut_unit", "previous", "row"])
    plain = Store(limited.path)
    assert frame["cut_unit"].sum() == limited.manifest.counts["cut"] > 0
    assert plain.frame()["example"].tolist() == frame.query("not cut_unit")["example"].tolist()
    assert plain.rows(["row"])["row"].to_pylist() == list(range(len(plain.examples(0))))
    assert [example.previous for example in limited.examples(0)] == frame["previous"].tolist()
    np.testing.assert_allclose(limited.activations(), whole.activations(examples=frame), atol=1e-4)


def test_a_label_of_a_conversation_counts_from_its_first_turn(capture, tmp_path):
    exchange = [{"role": "user", "content": "More"}, {"role": "assistant", "content": "A.\n\nB."}]
    store = capture([{"prompt": None, "messages": exchange * 2, "rude": True}])
    positions = store.rows(["position"])["position"].to_numpy()
    assert read(store, "rude").written == (positions - positions[0]).tolist()
    (tmp_path / "turns.csv").write_text("id,rude\nd0~t0,no\nd0~t1,yes\n")
    step = positions[1] - positions[0]
    assert read(store, "rude", labels=tmp_path / "turns.csv").written == [0, step, 0, step]


def test_a_label_that_is_repeated_for_each_example_is_of_the_response(capture, tmp_path):
    store = capture(responses(10))
    frame = store.frame(["example", "coin"]).rename(columns={"coin": "copied"})
    frame.drop(index=1).to_csv(tmp_path / "copied.csv", index=False)
    outcomes = read(store, "copied", labels=tmp_path / "copied.csv")
    assert outcomes.whole_response
    assert "never changes within a response" in " ".join(outcomes.remarks)


def test_a_label_that_is_repeated_for_each_turn_is_of_the_conversation(capture, tmp_path):
    def logged(number, turn):
        exchange = [
            {"role": "user", "content": f"Go {number}"},
            {"role": "assistant", "content": "A."},
        ]
        messages = (exchange * 3)[: 2 * turn + 1]
        return {"prompt": None, "messages": messages, "completion": "A.", "odd": number % 2}

    store = capture([logged(number, turn) for number in range(2) for turn in range(3)])

    def leading(labels=None):
        return np.flatnonzero(np.equal(read(store, "odd", labels=labels).written, 0)).tolist()

    assert leading() == [0, 3]
    (tmp_path / "gap.csv").write_text("id,odd\nd0,0\nd1,NA\nd2,0\nd3,1\nd5,1\n")
    assert leading(tmp_path / "gap.csv") == [0, 3]
    (tmp_path / "last_turns.csv").write_text("id,odd\nd2,0\nd5,1\n")
    assert leading(tmp_path / "last_turns.csv") == list(range(6))


@pytest.mark.parametrize("outcome", ["last", "matches:7$", "correct:gold"])
def test_steering_does_not_count_cut_text_as_finished(smollm3, outcome):
    model = load_model(smollm3)
    text = "The answer is 7"
    tokens = model.tokenize(text)
    example = Example(
        **dict.fromkeys(["id", "document", "group", "split", "prompt", "previous"], "Go"),
        **dict.fromkeys(["paragraph", "position", "end"], 0),
        tokens=[0],
        reference="",
        labels={"gold": 7},
    )

    def measure(name, finished):
        generation = Generation(text=text, tokens=tokens, finished=finished)
        limit = len(tokens) + finished
        future = FutureBuilder(model, Division()).build(example, generation, horizon=limit)
        return NamedOutcome(name).read(future)

    assert (measure(outcome, True), measure(outcome, False)) == (True, False)
    assert measure("remaining", True) == measure("remaining", False) == len(tokens)
