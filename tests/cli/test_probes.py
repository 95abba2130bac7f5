from pathlib import Path

import numpy as np
import pytest

from psc_capture.probes.compliance import find_faults
from psc_capture.probes.responder import Responder
from psc_capture.probes.topics import Topics, read_topics
from psc_core import Division, PscError, Request, Sampling, Store, Transplant, load_model, peek
from psc_core.io.digests import derive_seed
from psc_core.registry.recipes import Recipe
from psc_eval import query
from support import tiny
from support.tables import rows_of, write_jsonl

SHORT = Sampling(max_new_tokens=6)


@pytest.fixture
def probe(psc, llama, tmp_path):
    """Runs a probe on the tiny model. Returns its first pair, that pair's contexts and streams."""
    topics = [
        {"first": "tide", "second": t, "paragraph": "the tide gull rope salt mast."}
        for t in ("fog", "oar")
    ]
    usual = (
        "-m",
        llama,
        "--pairs",
        write_jsonl(tmp_path / "pairs.jsonl", topics),
        "--form",
        "named",
        "--keep-all",
    )

    def run(name, *words):
        psc(
            "probe",
            name,
            *usual,
            "-s",
            "length",
            "-O",
            "max_new_tokens=6",
            "--samples",
            2,
            "-o",
            "out",
            *words,
        )
        assert "<img" in Path("out/report.html").read_text()
        pair, model = rows_of("out/pairs-named.parquet")[0], load_model(llama)
        contexts = [
            model.tokenize_prompt(one) + model.tokenize(pair["paragraph"] + "\n\nA")[:-1]
            for one in pair["prompts"]
        ]
        return pair, contexts, model.streams(contexts, [[-1], [-1]])

    return run


def guesses(decoder, example, x, condition):
    sql = "FROM predictions WHERE (decoder, example, x, condition) = (?, ?, ?, ?) ORDER BY sample"
    return [
        text or ""
        for text in query("out/results.duckdb", sql, [decoder, example, x, condition])["text"]
    ]


def written(llama, example, tokens=None, stream=None):
    model = load_model(llama)
    transplants = [] if stream is None else [Transplant(stream[::2])]
    requests = [
        Request(tokens or model.carrier(), derive_seed(0, example, n), transplants)
        for n in range(2)
    ]
    return [one.text for one in model.generate(requests, SHORT)]


def stream_at(store, example, x):
    row = next(r for r in Store(store).rows().to_pylist() if (r["example"], r["x"]) == (example, x))
    return Store(store).read([row["shard"]], [row["row"]])[0], row


def test_the_ends_of_the_layer_sweep_give_each_prompts_plain_continuation(probe, llama):
    pair, _, (a, b) = probe("layers")
    of_a, of_b = (written(llama, pair["id"], stream=one) for one in (a, b))
    assert of_a != of_b
    assert [guesses("continuation", pair["id"], k, "A then B: like A") for k in (0, 3)] == [
        of_b,
        of_a,
    ]
    assert [guesses("continuation", pair["id"], k, "B then A: like B") for k in (0, 3)] == [
        of_a,
        of_b,
    ]
    np.testing.assert_allclose(
        stream_at("out/activations", pair["id"], 1)[0], [*a[:3], *b[3:]], atol=1e-5
    )
    curves = query("out/results.duckdb", "FROM curves WHERE metric = 'length'")
    assert len(curves.dropna(subset="ci_low")) == 4 * 4 * 2  # K, conditions, and mean or best.


def test_offset_zero_of_the_token_sweep_is_the_boundary(probe, llama):
    pair, (context, _), (a, _) = probe("tokens", "--window", 3)
    assert guesses("continuation", pair["id"], 0, "like the second paragraph") == written(
        llama, pair["id"], stream=a
    )
    earlier = load_model(llama).streams([context[:-3]], [[-1]])[0]
    np.testing.assert_allclose(stream_at("out/activations", pair["id"], -3)[0], earlier, atol=1e-5)


def test_a_break_is_inserted_where_it_was_asked_for(probe, llama):
    pair, (context, _), _ = probe("breaks", "--window", 2)
    early, true, late = (
        load_model(llama).detokenize(stream_at("out/activations", pair["id"], x)[1]["tokens"])
        for x in (-2, 0, 2)
    )
    assert early.endswith("rope salt\n\n")
    assert true.endswith("salt mast.\n\n")
    assert late.startswith(true + pair["nexts"][0][0])
    assert late.endswith("\n\n")
    assert guesses("regenerated", pair["id"], 0, "like the first paragraph") == written(
        llama, pair["id"], context
    )


def test_steering_with_the_contexts_own_stream_changes_nothing(probe, llama):
    pair, (context, _), (a, b) = probe("steer")
    example = pair["id"] + ":A"
    for decoder in ("steered", "steered-random"):
        assert guesses(decoder, example, 0, "like its own paragraph") == written(
            llama, example, context
        )
    assert guesses("steered", example, 1, "like its own paragraph") == written(
        llama, example, context, b
    )
    moved = stream_at("out/activations-random", example, 1)[0] - a
    np.testing.assert_allclose(
        np.linalg.norm(moved, axis=1), np.linalg.norm(b - a, axis=1), atol=1e-4
    )
    assert np.linalg.norm(moved - (b - a)) > 0.5 * np.linalg.norm(b - a)


def test_a_probe_takes_another_decoder_and_resumes(probe):
    probe("layers")
    before = Path("out/predictions/continuation.parquet").stat().st_mtime_ns
    probe("layers", "-d", "continuation", "-d", "echo")
    assert Path("out/predictions/continuation.parquet").stat().st_mtime_ns == before
    assert set(query("out/results.duckdb", "FROM curves")["decoder"]) == {"continuation", "echo"}


def test_a_probe_measures_whether_the_model_followed_its_prompt():
    topics = [Topics(first="tide", second="fog", other="oar")] * 3
    texts = [["tide x", "fog x", "oar x"], ["tide x", "tide y", "oar x"], ["tide x", "", "oar x"]]
    rouge = Recipe.of("scorer", "rouge")
    assert find_faults(topics, texts, "named", rouge) == [None, "left a topic out", "ended early"]
    assert find_faults(topics, texts, "unnamed", rouge)[0] == "named a topic"
    assert len(read_topics(None)) >= 20


def test_a_model_that_follows_neither_form_of_prompt_is_an_error(psc, llama):
    error = psc("probe", "layers", "-m", llama, "-s", "length", "-o", "out", fails=True).err
    assert "In the unnamed form, 0 of 24" in error
    assert "In the named form, 0 of 24" in error
    assert "No pair is usable" in error


def test_the_horizon_finds_a_plan_that_reaches_one_paragraph(psc, planted, tmp_path):
    outlines = write_jsonl(
        tmp_path / "t.jsonl", [{"id": f"d{n}", "text": f"outline {n}"} for n in range(120)]
    )
    psc(
        "probe",
        "horizon",
        planted.path,
        "-o",
        "out",
        "--ahead",
        2,
        "--targets",
        outlines,
        "--autoencoder",
        "hashed",
        "-s",
        "length",
    )
    losses = dict(
        query("out/results.duckdb", "SELECT map, loss FROM maps WHERE split = 'test'").values
    )
    assert losses.pop("ahead-1-map") < 0.2
    assert len(losses) == 7
    assert min(losses.values()) > 0.6
    rows = query("out/results.duckdb", "FROM predictions")
    for row in rows.itertuples():
        n, p = map(int, row.example[1:].split(":"))
        expected = {
            "paragraphs ahead": f"text {n} {p + row.x - 1:.0f}",
            "the last paragraph": f"text {n} 2",
        }
        assert row.reference == expected.get(row.condition, f"outline {n}")
        assert row.condition != "the last paragraph" or (n % 2 == 0 and p < 2)
    assert set(rows[rows.x == 1].example) == set(rows[rows.x == 2].example)


def test_peek_guesses_before_each_paragraph_is_written(monkeypatch):
    name, calls = "HuggingFaceTB/SmolLM2-135M-Instruct", []
    model, prompt = load_model(name), "Write a short letter to a friend."
    whole = model.generate(
        [Request(model.tokenize_prompt(prompt))],
        Sampling(max_new_tokens=30, temperature=0, one_paragraph=False),
    )[0].text
    real = model.generate
    monkeypatch.setattr(model, "generate", lambda *arguments: calls.append(1) or real(*arguments))
    glimpses = peek(
        prompt,
        name,
        options={"max_new_tokens": 1, "temperature": 0},
        scorer="length",
        max_new_tokens=30,
        temperature=0,
    )
    first = next(glimpses)
    assert len(calls) == 1
    seen = [first, *glimpses]
    assert [one.paragraph for one in seen] == [part.strip() for part in whole.split("\n\n")]
    assert [one.cut for one in seen] == [False] * (len(seen) - 1) + [True]
    assert len(seen) > 1
    assert all(
        one.paragraph.startswith(one.guess) and one.similarity == len(one.guess) > 0 for one in seen
    )


def test_peek_prints_and_refuses_a_decoder_that_reads_the_answer(psc, llama):
    shown = psc(
        "peek", "the tide", "-m", llama, "-d", "previous", "-s", "length", "--max-new-tokens", 5
    ).out
    assert shown.startswith("guess   the tide\nwrote ")
    with pytest.raises(PscError, match="reads the reference"):
        next(peek("the tide", llama, "cheat"))


def test_a_reasoning_model_is_probed_with_its_thinking_closed(tmp_path):
    folder, words = tiny.save_model(tmp_path), tiny.tokenizer()
    words.add_tokens(["<think>", "</think>"])
    words.save_pretrained(folder)
    model = load_model(folder)
    context = model.detokenize(Responder(model, Division()).up_to_boundary("Write", "the tide."))
    assert context.endswith("assistant\n<think>\n\n</think>\n\nthe tide.\n\n")
