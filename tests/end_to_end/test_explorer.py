"""An `Explorer` gives what the stages give for the same tokens, and reads each token once."""

import json
import threading

import numpy as np
import pytest
import torch
from scipy.special import expit

import psc_capture
import psc_maps
from psc_capture.engine.kept_text import KeptText
from psc_capture.engine.prefill import Prefiller
from psc_core import (
    Division,
    Explorer,
    ModelSpec,
    PscError,
    Push,
    Request,
    Sampling,
    Store,
    decode,
    load_model,
    peek,
    read_predictions,
)
from psc_core.exploring.branch import PlacedPush
from support import tiny
from support.exploring import examples_by_document, finish, values
from support.scans import WEIGHTS, follow_script, save_forecast

UNIT = "tokens:5"
BEGUN = "The tide fell. Gull rope sand.\n\nSalt mast keel. Fog at dawn."
GUESSING = {"max_new_tokens": 4, "temperature": 1}
DECODERS = {"continuation": GUESSING, "again": {"decoder": "regenerated", **GUESSING}}
NO_PUSH = Push(forecast="bad", strength=0)
CHAT = [
    {"role": "system", "content": "Be kind."},
    {"role": "user", "content": "the tide"},
    {"role": "assistant", "content": "gull rope"},
    {"role": "user", "content": "more </s> fog"},
]


@pytest.fixture(scope="module")
def forecasts(tmp_path_factory, llama):
    """By unit, the folders of a forecast that pools and of one that does not."""
    folders = {}
    for unit in (UNIT, "sentence"):
        folder, division = tmp_path_factory.mktemp("forecasts"), Division(unit)
        folders[unit] = {
            "bad": save_forecast(folder / "a", llama, division=division, spread=4.0),
            "pooled": save_forecast(folder / "b", llama, pooling="mean", division=division),
        }
    return folders


@pytest.fixture
def explorer(llama, forecasts):
    return Explorer(llama, DECODERS, forecasts[UNIT], temperature=1, max_new_tokens=22)


@pytest.fixture
def editor(llama, forecasts):
    return Explorer(llama, [], forecasts["sentence"], temperature=1, max_new_tokens=8)


@pytest.fixture
def tokens_read(monkeypatch):
    """The positions of the tokens in each prefill or pass of a cursor."""
    passes, run_pass = [], Prefiller.run_pass

    def counted(self, tokens, *arguments):
        passes.append([token.position for token in tokens])
        return run_pass(self, tokens, *arguments)

    monkeypatch.setattr(Prefiller, "run_pass", counted)
    return passes


def test_a_saved_corpus_gives_the_same_tokens_guesses_and_forecasts(
    explorer, llama, forecasts, tmp_path
):
    written = explorer.begin("the fog")
    begun = explorer.begin(CHAT, "salt rope, the mast and the keel")
    for branch in (written, begun):
        finish(explorer.write(branch), explorer.guess(branch))
    changed = explorer.edit(written, 2, " café </s> net")
    finish(explorer.write(changed))
    explorer.save_corpus(tmp_path / "corpus.jsonl")

    psc_capture.capture(tmp_path / "corpus.jsonl", llama, tmp_path / "store", unit=UNIT)
    store = Store(tmp_path / "store")
    stored = examples_by_document(store)
    assert store.manifest.sampling["temperature"] == 1
    for branch in (written, begun, changed):
        # A branch does not show the character that its last token has only begun.
        examples = [e for e in stored[branch.id] if e.reference.strip("\ufffd") or not e.cut_unit]
        assert len(examples) > 3
        assert list(examples[0].tokens) == branch.prompt_tokens + branch.tokens
        start = len(branch.prompt_tokens)
        assert [unit.written for unit in branch.units] == [e.position + 1 - start for e in examples]
        assert "".join(unit.gap + unit.text for unit in branch.units) + branch.tail == branch.text
    labels = [stored[branch.id][0].labels for branch in (written, begun, changed)]
    assert [(row["origin"], row["edited"]) for row in labels] == [
        ("sampled", False),
        ("begun", True),
        ("edited", True),
    ]
    assert stored["b1"][0].group == stored["b3"][0].group != stored["b2"][0].group
    assert 1 not in changed.tokens + begun.prompt_tokens  # The user's `</s>` is text.

    for name, folder in forecasts[UNIT].items():
        rows = psc_maps.scan(folder, store, tmp_path / name).rows().to_pandas()
        for branch in (written, begun, changed):
            [expected] = rows[rows.document == branch.id].forecasts
            expected = expected[: len(branch.units)]
            assert values(branch, name) == pytest.approx(list(expected), abs=1e-5)
            flags = [unit.forecasts[name].flagged for unit in branch.units]
            assert flags == list(expected > 0.7)
    for name, decoder in (("continuation", "continuation"), ("again", "regenerated")):
        decode(store, decoder, tmp_path / f"{name}.jsonl", split="all", options=GUESSING)
        guesses = {row.example: row.text for row in read_predictions(tmp_path / f"{name}.jsonl")}
        for branch in (written, begun):
            whole = [example for example in stored[branch.id] if not example.cut_unit]
            found = [unit.guesses[name].text for unit in branch.units[: len(whole)]]
            assert found == [guesses[example.id] for example in whole]


def test_text_streams_in_whole_characters_and_a_stop_changes_nothing(explorer, llama):
    model = load_model(llama)
    sampling = Sampling(max_new_tokens=22, temperature=1, one_paragraph=False)
    [expected] = model.generate([Request(model.tokenize_prompt("Go"), seed=3)], sampling)
    branch = explorer.begin("Go", seed=3)
    shown = ""
    for update in explorer.write(branch):
        shown += update.text
        if update.done == 7:
            explorer.interrupt()
    assert len(branch.tokens) == 7
    shown += "".join(update.text for update in explorer.write(branch))
    assert (branch.tokens, shown) == (expected.tokens, branch.text)
    assert len(values(branch)) == len(branch.units)


def test_a_character_of_several_tokens_comes_at_once(editor, llama, monkeypatch):
    follow_script(monkeypatch, load_model(llama).tokenize("net 🌊 fog"))
    branch = editor.begin("Go")
    pieces = [update.text for update in editor.write(branch, 20) if update.kind == "text"]
    assert "🌊" in pieces
    assert ("".join(pieces), branch.finished) == ("net 🌊 fog", True)


def test_an_edit_reads_only_what_follows_it_and_a_boundary_only_itself(editor, tokens_read):
    branch = editor.begin("the tide", BEGUN)
    finish(editor.write(branch))
    tokens_read.clear()
    changed = editor.edit(branch, 3, "Cliff and oar.")
    finish(editor.write(changed))
    start = len(branch.prompt_tokens)
    boundaries = {start + unit.written - 1 for unit in changed.units}
    earlier = [at for read in tokens_read for at in read if at < start + branch.units[3].written]
    assert set(earlier) <= boundaries
    assert sum(map(len, tokens_read)) <= len(changed.tokens) - branch.units[3].written + 8

    tokens_read.clear()
    finish(editor.roll_out(changed, 2, "next", 16, max_new_tokens=2))
    assert {at for read in tokens_read for at in read} == {start + changed.units[2].written - 1}


@pytest.mark.parametrize(
    ("unit", "text", "keep_rest", "expected"),
    [
        (1, "Net oar.", False, "The tide fell. Net oar.\n\n"),
        (1, "Net and", False, "The tide fell. Net and"),
        (0, "Net oar. ", False, "Net oar."),
        (1, "Net oar.", True, "The tide fell. Net oar.\n\nSalt mast keel. Fog at dawn."),
        (0, "", True, "Gull rope sand.\n\nSalt mast keel. Fog at dawn."),
        (1, "", True, "The tide fell.\n\nSalt mast keel. Fog at dawn."),
        (2, "", True, "The tide fell. Gull rope sand.\n\nFog at dawn."),
        (3, "", True, "The tide fell. Gull rope sand.\n\nSalt mast keel."),
        (2, "", False, "The tide fell. Gull rope sand.\n\n"),
    ],
)
def test_an_edit_has_the_tokens_of_running_text(smollm2, unit, text, keep_rest, expected):
    editor = Explorer(smollm2, [], unit="sentence")
    branch = editor.begin("the tide", BEGUN)
    changed = editor.edit(branch, unit, text, keep_rest=keep_rest)
    assert changed.text == expected
    running = expected + ("Fog" if expected.endswith("\n") else " Fog")
    assert load_model(smollm2).tokenize(running)[: len(changed.tokens)] == changed.tokens
    assert branch.text == BEGUN


@pytest.mark.parametrize("deleted", [0, 1, 2])
def test_the_unit_after_a_deletion_has_moved_but_was_not_typed(editor, llama, monkeypatch, deleted):
    script = load_model(llama).tokenize(BEGUN)
    follow_script(monkeypatch, script)
    branch = editor.begin("Go", max_new_tokens=len(script) + 1)
    finish(editor.write(branch))
    shorter = editor.edit(branch, deleted, "", keep_rest=True)
    assert (shorter.origin, shorter.edited) == ("deleted", True)
    marks = [(unit.by_hand, unit.typed) for unit in shorter.units]
    assert marks == [(index == deleted, "") for index in range(3)]


def test_a_branch_shares_what_was_found_before_its_edit(explorer):
    branch = explorer.begin("the tide")
    finish(
        explorer.write(branch), explorer.guess(branch), explorer.roll_out(branch, None, "kind", 2)
    )
    changed = explorer.edit(branch, 2, " net")
    finish(explorer.write(changed))
    assert [unit.guesses for unit in changed.units[:3]] == [u.guesses for u in branch.units[:3]]
    assert changed.units[2].rollouts[0].samples == branch.units[2].rollouts[0].samples
    assert (changed.units[3].guesses, changed.units[3].rollouts) == ({}, [])
    assert [unit.by_hand for unit in changed.units[:4]] == [False, False, True, False]
    assert [unit.typed for unit in changed.units[:4]] == ["", "", " net", ""]
    assert explorer.fork(branch, 2).seed != branch.seed


def test_a_guess_comes_right_after_its_units_first_token_and_is_the_same_as_later(llama):
    live, later = (Explorer(llama, DECODERS, unit=UNIT, temperature=1) for _ in range(2))
    branch, expected = (explorer.begin("the fog", max_new_tokens=12) for explorer in (live, later))
    updates = finish(live.write(branch, decoders=["continuation"]))
    finish(later.write(expected), later.guess(expected, ["continuation"]))
    assert updates[0].kind == "text"
    # A unit has begun once it has a whole character, which may take a few tokens.
    guessed_at = [update.done for update in updates if update.kind == "guess"]
    delays = [done - unit.written for done, unit in zip(guessed_at, branch.units, strict=True)]
    assert (min(delays), max(delays)) == (1, 2)
    assert branch.units == expected.units


def test_sets_that_may_be_compared_share_no_random_numbers(explorer):
    branch = explorer.begin("the tide", BEGUN)
    same_text = explorer.edit(branch, 3, branch.units[3].text)
    for response, push in ((branch, None), (same_text, None), (branch, NO_PUSH)):
        finish(explorer.roll_out(response, 1, "next", 2, push=push))
    sets = branch.units[1].rollouts + same_text.units[1].rollouts
    assert len({sample.text for rollouts in sets for sample in rollouts.samples}) == 6


def test_shares_are_not_pooled_across_a_push_that_has_removed_its_boundary(
    editor, monkeypatch, llama
):
    script = load_model(llama).tokenize("The tide fell. Gull rope. Fog at dawn.")
    with monkeypatch.context() as patch:
        follow_script(patch, script)
        branch = editor.begin("Go", max_new_tokens=len(script) + 1)
        finish(editor.write(branch))
    finish(editor.roll_out(branch, 0, "answer", 4, max_new_tokens=1))
    alone = [share.low for share in branch.units[0].rollouts[0].shares]
    branch.pushes = [PlacedPush(**NO_PUSH.model_dump(), written=branch.units[1].written - 1)]
    finish(editor.roll_out(branch, 1, "answer", 8, max_new_tokens=1))
    assert [share.low for share in branch.units[0].rollouts[0].shares] == pytest.approx(alone)


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])  # The fused network, and the other.
def test_a_push_gives_what_a_plain_hook_does(architecture, request, tmp_path):
    model = request.getfixturevalue(architecture)
    folder = save_forecast(tmp_path, model, division=Division(UNIT), spread=4.0)
    explorer = Explorer(model, [], [folder], temperature=0, max_new_tokens=16)
    branch = explorer.begin("the tide")
    finish(explorer.write(branch))
    push = Push(forecast="bad", strength=-5)
    pushed = explorer.fork(branch, 1, push)
    finish(explorer.write(pushed), explorer.roll_out(branch, 1, "matches:x", 1, push=push))

    network, blocks = tiny.plain(model)
    start = len(branch.prompt_tokens)
    streams = []

    def add_push(block, inputs, output):
        stream = output[0] if isinstance(output, tuple) else output
        step = torch.from_numpy(-20 * WEIGHTS[:, 0] / np.linalg.norm(WEIGHTS))
        stream[0, start + branch.units[1].written - 1] += step
        streams.append(stream[0].clone().numpy())

    blocks[1].register_forward_hook(add_push)
    logits = network(torch.tensor([pushed.prompt_tokens + pushed.tokens])).logits[0]
    assert pushed.tokens == logits[start - 1 : -1].argmax(-1).tolist() != branch.tokens
    positions = [start + unit.written - 1 for unit in pushed.units]
    expected = expit(streams[0][positions] @ WEIGHTS)[:, 0]
    assert values(pushed) == pytest.approx(expected, rel=1e-3)
    assert (pushed.units[1].push, pushed.origin) == (push, "pushed")
    assert "read the pushed stream" in pushed.notes[0]
    [rollout] = branch.units[1].rollouts[0].samples
    later_tokens = pushed.tokens[branch.units[1].written :]
    assert rollout.text == load_model(model).detokenize(later_tokens)
    finish(explorer.roll_out(pushed, 1, "matches:x", 1), explorer.read(branch))
    assert pushed.units[1].rollouts[0].samples == [rollout]


def test_a_cursor_reads_an_edited_text_as_a_trace_does_under_a_sliding_window(tmp_path):
    folder = tiny.save_model(tmp_path, "gemma3_text")
    cursor = load_model(folder).cursor()
    traced = load_model(ModelSpec(name=folder, plain=True))
    text = traced.tokenize(" ".join(tiny.paragraphs(0, 30)))  # Longer than one pass.
    assert cursor.reads_transplants
    assert len(text) > 300
    for tokens in (text, text[:290] + text[:9], text[:40], text[:20] + text):
        positions = [3, 19, len(tokens) - 1]
        streams = cursor.streams(Request(tokens), positions, traced.sites)
        assert streams == pytest.approx(traced.streams([tokens], [positions]), abs=1e-3)


def test_a_model_without_a_cache_writes_and_reads_the_same(llama, forecasts):
    branches = []
    for model in (llama, ModelSpec(name=llama, plain=True)):
        explorer = Explorer(model, [], forecasts[UNIT], temperature=0, max_new_tokens=12)
        branches.append(explorer.begin("the tide", "salt rope"))
        finish(explorer.write(branches[-1]))
    assert branches[0].tokens == branches[1].tokens
    assert values(branches[0], "pooled") == pytest.approx(values(branches[1], "pooled"), abs=1e-5)
    with pytest.raises(PscError, match="without --plain"):
        explorer.fork(branches[1], 1, Push(forecast="bad", strength=1))


def test_another_thread_stops_a_batch_and_the_model_goes_on(explorer, monkeypatch):
    branch = explorer.begin("the tide", BEGUN)
    keep = KeptText.keep

    def keep_and_interrupt(*arguments):
        keep(*arguments)
        thread = threading.Thread(target=explorer.interrupt)
        thread.start()
        thread.join()

    with monkeypatch.context() as patch:
        patch.setattr(KeptText, "keep", keep_and_interrupt)
        assert finish(explorer.roll_out(branch, 1, "next")) == []
    assert not branch.units[1].rollouts
    updates = finish(explorer.roll_out(branch, 1, "next", 10))
    assert [(update.done, update.total) for update in updates] == [(8, 10), (10, 10)]


def test_an_exploration_is_restored_and_goes_on_alike(explorer, llama, gpt2, forecasts):
    branch = explorer.begin(CHAT, "salt rope, the mast")
    finish(explorer.write(branch, 12), explorer.guess(branch))
    push = Push(forecast="bad", strength=3)
    finish(explorer.roll_out(branch, 1, "matches:e", 2, push=push))
    pushed = explorer.fork(branch, 1, push)
    saved = explorer.exploration.model_dump_json()

    again = Explorer(llama, DECODERS, forecasts[UNIT])
    again.restore(saved)
    assert again.exploration.model_dump() == explorer.exploration.model_dump()
    finish(again.write("b2"), explorer.write(pushed))
    assert again.branch("b2").tokens == pushed.tokens

    other_decoder = Explorer(llama, ["continuation"], {"bad": forecasts[UNIT]["bad"]})
    other_decoder.restore(saved)
    first = other_decoder.branch("b1").units[0]
    assert (list(first.forecasts), first.guesses) == (["bad"], {})
    newer = json.dumps(json.loads(saved) | {"version": 2})
    for target, text, fault in [
        (Explorer(gpt2, unit=UNIT), saved, "mean nothing to another"),
        (Explorer(llama), saved, f"made with --unit {UNIT}"),
        (Explorer(llama, unit=UNIT), saved, "push along the forecast bad"),
        (again, newer, "Upgrade psc"),
        (again, saved[:-9], "damaged"),
    ]:
        with pytest.raises(PscError, match=fault):
            target.restore(text)


def test_bad_input_is_refused_before_the_work(explorer, tmp_path, tokens_read):
    branch = explorer.begin("the tide", BEGUN)
    (tmp_path / "mine.jsonl").write_text("{}\n")
    tokens_read.clear()
    for fault, call in {
        "no room in the model's context": lambda: explorer.begin("tide " * 1100),
        "leaves no room": lambda: explorer.edit(branch, 0, "tide " * 1100),
        "prompt is empty": lambda: explorer.begin(" "),
        "unknown role": lambda: explorer.begin([{"role": "x", "content": "a"}]),
        "another one is begun": lambda: explorer.begin(CHAT[:3], "net"),
        "half of a character": lambda: explorer.begin("a", "\ud83d"),
        "has no unit 99": lambda: explorer.fork(branch, 99),
        "no branch 'b7'": lambda: explorer.write("b7"),
        "Unknown decoder": lambda: explorer.guess(branch, ["x"]),
        "Unknown forecast": lambda: explorer.fork(branch, 0, Push(forecast="x", strength=1)),
        "strength from": lambda: explorer.fork(branch, 0, Push(forecast="bad", strength=np.nan)),
        "Unknown outcome": lambda: explorer.roll_out(branch, 0, "answr"),
        "is a number": lambda: explorer.roll_out(branch, 0, "remaining"),
        "about tool calls": lambda: explorer.roll_out(branch, 0, "tool"),
        "Unknown label": lambda: explorer.roll_out(branch, 0, "correct:gold"),
        "regular expression has": lambda: explorer.roll_out(branch, 0, "matches:("),
        "multiply to more": lambda: explorer.roll_out(branch, 0, "matches:((a{999}){999}){999}"),
        "from 1 to 1,024": lambda: explorer.roll_out(branch, 0, "next", 10**6),
        "psc did not write it": lambda: explorer.save_corpus(tmp_path / "mine.jsonl"),
    }.items():
        with pytest.raises(PscError, match=fault):
            call()
    assert (len(explorer.exploration.branches), tokens_read) == (1, [])


def test_words_that_have_come_count_although_the_rollout_is_cut_off(explorer):
    branch = explorer.begin("the tide", BEGUN)
    finish(explorer.roll_out(branch, 1, "mentions:E", 16, max_new_tokens=3))
    samples = branch.units[1].rollouts[0].samples
    assert {sample.outcome for sample in samples} >= {"true", "unfinished"}
    for sample in samples:
        assert (sample.outcome == "true") == ("e" in sample.text.lower())


def test_a_response_ends_with_the_context(editor):
    branch = editor.begin("the tide", "tide" + " tide" * 980, temperature=0)
    finish(editor.write(branch, 500))
    assert len(branch.prompt_tokens + branch.tokens) == 1024
    with pytest.raises(PscError, match="no room"):
        editor.write(branch)


def test_peek_takes_a_conversation_and_a_begun_response(psc, editor, llama, forecasts):
    branch = editor.begin(CHAT, BEGUN, seed=0)
    finish(editor.write(branch))
    settings = {"unit": "sentence", "temperature": 1, "max_new_tokens": 8}
    settings["forecast"] = forecasts["sentence"]["pooled"]
    as_message = [*CHAT, {"role": "assistant", "content": BEGUN}]
    for prompt, response in ((CHAT, BEGUN), (as_message, None)):
        seen = list(peek(prompt, llama, "none", response=response, **settings))
        assert [glimpse.paragraph for glimpse in seen] == [unit.text for unit in branch.units]
        forecasts_seen = [glimpse.forecast for glimpse in seen]
        assert forecasts_seen == pytest.approx(values(branch, "pooled"), abs=1e-5)
    flags = "-d", "previous", "-s", "none", "--max-new-tokens", 1, "--response", BEGUN
    out = psc("peek", json.dumps(CHAT), "-m", llama, *flags).out
    assert out.startswith("guess   more </s> fog\nwrote   The tide fell. Gull rope sand.\n")


def test_tools_and_calls_give_the_tokens_of_a_corpus(smollm2, tmp_path):
    spec = ModelSpec(name=smollm2, chat_template="smollm2-tools")
    tools = [{"type": "function", "function": {"name": "ls", "parameters": {"type": "object"}}}]
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "ls", "arguments": "{}"}}]}
    messages = [CHAT[1], call, {"role": "tool", "content": "a.txt"}, call | {"content": "Again."}]
    (tmp_path / "c.jsonl").write_text(json.dumps({"messages": messages, "tools": tools}))
    psc_capture.capture(tmp_path / "c.jsonl", spec, tmp_path / "store")
    *_, examples = examples_by_document(Store(tmp_path / "store")).values()

    explorer = Explorer(spec, [])
    branch = explorer.begin(messages, tools=tools)
    assert branch.prompt_tokens + branch.tokens == list(examples[0].tokens)
    assert [unit.text for unit in branch.units] == [example.reference for example in examples]
    finish(explorer.roll_out(branch, 0, "tool", 1, max_new_tokens=2))
    assert branch.units[0].rollouts[0].actual == "ls"
    first = next(peek(messages, spec, "previous", scorer=None, tools=json.dumps(tools)))
    assert (first.guess, first.paragraph) == ("a.txt", "Again.")


def test_peek_finds_the_reasoning_that_a_template_opens_without_naming_it(llama, monkeypatch):
    template = tiny.TEMPLATE.replace("'\\n\\nassistant\\n' }}", "'\\n\\nassistant\\n<think>\\n' }}")
    spec = ModelSpec(name=llama, chat_template=template)
    model = load_model(spec)
    assert model.detokenize(model.tokenize_prompt("Go")).endswith("<think>\n")
    follow_script(monkeypatch, model.tokenize("fog.\n</think>\n\nthe tide.\n\n\nsalt."))

    def seen(section):
        glimpses = peek("Go", spec, "none", section=section)
        return [(glimpse.section, glimpse.paragraph) for glimpse in glimpses]

    assert seen("answer") == [("answer", "the tide."), ("answer", "salt.")]
    assert seen("all") == [("reasoning", "fog."), *seen("answer")]
