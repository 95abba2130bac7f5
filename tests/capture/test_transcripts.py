"""Conversations, reasoning and units, from a user's file to the store."""

import json
import re
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from transformers import AutoTokenizer

from psc_capture import capture
from psc_capture.backends import tracer
from psc_capture.store.plan import StorePlan
from psc_core import (
    PscError,
    Request,
    Sampling,
    Store,
    Subject,
    Unit,
    Workers,
    decode,
    hookimpl,
    load_model,
    peek,
    plugins,
    read_corpus,
)
from psc_eval import query
from support import tiny
from support.chat_server import chat_server
from support.scans import follow_script
from support.tables import rows_of, write_jsonl

pytestmark = pytest.mark.usefixtures("few_seeds")
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Add 2 and 3."},
    {
        "role": "assistant",
        "content": "<think>\nTwo and three. That is 5.\n</think>\n\nIt is 5.\n\nMore?",
    },
    {"role": "user", "content": "Double it."},
    {"role": "assistant", "content": "I will call a tool."},
    {"role": "tool", "content": "10"},
    {"role": "assistant", "content": "<think>\nIt says 10.\n</think>\n\nTen. Done."},
]


class Clause(Unit):
    separator = ", "

    def cuts(self, text, token_ends):
        return [comma.end() for comma in re.finditer(",", text)]


class Plugin:
    @hookimpl
    def register_units(self, register):
        register("comma", "For tests.", Clause)


plugins().add("unit tests", Plugin())


@pytest.mark.parametrize("options", [{}, {"enable_thinking": False}], ids=["thinking", "not"])
@pytest.mark.parametrize("which", ["smollm2", "smollm3"])
def test_every_activation_is_that_of_a_plain_pass_over_the_templates_rendering(
    request, tmp_path, which, options
):
    folder = request.getfixturevalue(which)
    corpus = write_jsonl(tmp_path / "c.jsonl", [{"id": "c", "messages": CHAT}])
    capture(
        corpus, folder, tmp_path / "s", unit="sentence", section="all", template_options=options
    )
    store, words, (model, _) = (
        Store(tmp_path / "s"),
        AutoTokenizer.from_pretrained(folder),
        tiny.plain(folder),
    )
    rows = store.rows().to_pylist()
    assert [(r["turn"], r["paragraph"], r["section"][0], r["reference"]) for r in rows] == [
        (0, 0, "r", "Two and three."),
        (0, 1, "r", "That is 5."),
        (0, 2, "a", "It is 5."),
        (0, 3, "a", "More?"),
        (1, 0, "a", "I will call a tool."),
        (2, 0, "r", "It says 10."),
        (2, 1, "a", "Ten."),
        (2, 2, "a", "Done."),
    ]
    assert {row["group"] for row in rows} == {"c"}
    for row in rows:
        text = words.apply_chat_template(CHAT[: 2 * row["turn"] + 3], tokenize=False, **options)
        tokens = words(text.replace(f"{date.today():%d %B %Y}", "26 July 2024")).input_ids
        assert words.decode(tokens[row["position"] + 1 : row["end"]]).strip() == row["reference"]
        hidden = model.model(torch.tensor([tokens]), output_hidden_states=True).hidden_states
        stream = store.read([row["shard"]], [row["row"]])[0]
        np.testing.assert_allclose(
            stream[:-1:2], torch.stack(hidden)[:-1, 0, row["position"]], atol=1e-4
        )


def test_turns_share_one_pass(tmp_path, smollm2, monkeypatch):
    load_model(smollm2).streams([[1]], [[0]])
    passes, real = [], tracer.read_by_prefill
    monkeypatch.setattr(
        tracer, "read_by_prefill", lambda *given: passes.extend(given[2]) or real(*given)
    )
    capture(write_jsonl(tmp_path / "c.jsonl", [{"messages": CHAT}]), smollm2, tmp_path / "s")
    assert len(passes) == 1
    assert Store(tmp_path / "s").manifest.counts["documents"] == 3


def test_every_spelling_of_a_transcript_gives_the_same_tokens(tmp_path, smollm3):
    inline = "<think>\nHm.\n</think>\n\nFive."
    opening = [{"role": "system", "content": "S"}, {"role": "user", "content": "Add it."}]
    parts = [{"type": "text", "text": "Add "}, {"type": "text", "text": "it."}]
    shared = zip(("system", "human", "gpt"), ("S", "Add it.", inline), strict=True)
    rows = [
        {"system": "S", "prompt": "Add it.", "completion": inline},
        {"system": "S", "prompt": "Add it.", "reasoning": "Hm.", "completion": "Five."},
        {
            "messages": [
                *opening,
                {"role": "assistant", "content": "Five.", "reasoning_content": "Hm."},
            ]
        },
        {
            "system": "S",
            "messages": [
                {"role": "user", "content": parts},
                {"role": "assistant", "content": inline},
            ],
        },
        {
            "messages": json.dumps(
                [*opening, {"role": "assistant", "content": inline + "<|im_end|>"}]
            )
        },
        {"messages": opening, "completion": inline},
        {"prompt": opening, "completion": [{"role": "assistant", "content": inline}]},
        {"conversations": [{"from": role, "value": text} for role, text in shared]},
    ]
    documents = list(read_corpus(write_jsonl(tmp_path / "c.jsonl", rows)))
    tokens = [load_model(smollm3).render(one).tokens for one in documents]
    assert tokens == tokens[:1] * len(rows)
    assert len({one.group for one in documents}) == 1


@pytest.mark.parametrize(
    ("messages", "message"),
    [
        ([{"role": "narrator", "content": "a"}], "message 1 has the unknown role 'narrator'"),
        (
            [{"role": "user", "content": [{"type": "image_url"}]}],
            "message 1 has a part of the type 'image_url'",
        ),
        (CHAT[:2], "the conversation has no assistant message"),
        ("hello", ""),
    ],
)
def test_a_bad_conversation_is_named_by_its_row(tmp_path, messages, message):
    with pytest.raises(PscError, match=f"row 2: {message}"):
        list(
            read_corpus(
                write_jsonl(tmp_path / "c.jsonl", [{"messages": CHAT}, {"messages": messages}])
            )
        )


def test_a_trace_that_never_closes_has_its_reasoning_and_other_markers_can_be_named(psc, llama):
    row = {"prompt": "a", "completion": "<<Fog lifts. Gulls rise. The ti", "finished": False}
    words = (
        "capture",
        write_jsonl(Path("c.jsonl"), [row]),
        "-m",
        llama,
        "--unit",
        "sentence",
        "--markers",
        "<<...>>",
    )
    assert "--section all" in psc(*words, "-o", "s", fails=True).err
    assert "1 cut off" in psc(*words, "-o", "s", "--section", "reasoning").err
    assert Store("s").rows()["reference"].to_pylist() == ["Fog lifts.", "Gulls rise."]


def test_samples_and_labels_travel_from_prompts_to_sql_with_their_types(psc, smollm3):
    labels = {"hard": [True, False] * 6, "level": range(12), "day": [date(2024, 1, 2)] * 12}
    labels |= {"text": ["mine"] * 12, "tags": [["a"]] * 12, 'my "odd" name': [0.5] * 12}
    asked = [
        [CHAT[1] | {"content": f"On {n}"}, CHAT[2], CHAT[1] | {"content": "Go on."}]
        for n in range(12)
    ]
    pq.write_table(pa.table({"messages": asked, **labels}), "p.parquet")
    flags = "--samples", 3, "--system", "Be brief.", "--template-option", "enable_thinking=false"
    psc(
        "generate",
        "p.parquet",
        "-m",
        smollm3,
        "-o",
        "c.parquet",
        "--max-new-tokens",
        5,
        "--temperature",
        9,
        *flags,
    )
    written = rows_of("c.parquet")
    assert len({row["completion"] for row in written}) == 36
    prompt = load_model(smollm3).detokenize(written[0]["prompt_ids"])
    assert "Be brief." in prompt
    assert prompt.endswith("Go on.<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n")
    said = psc(
        "capture", "c.parquet", "-m", smollm3, "-o", "s", "--unit", "tokens:2", "--held-out", 0.3
    ).err
    assert "36 documents in 12 groups" in said
    assert "token ids" not in said
    assert "called `label_text`" in said
    assert (
        Store("s").rows()["tokens"][0].as_py()
        == written[0]["prompt_ids"] + written[0]["completion_ids"]
    )
    psc("decode", "s", "-d", "previous", "-o", "p2.parquet", "--split", "all")
    psc("map", "fit", "s", "-o", "m.safetensors", "--autoencoder", "hashed")
    psc("eval", "p2.parquet", "m.losses.parquet", "-s", "length")
    types = "typeof(hard), typeof(level), typeof(day), typeof(tags), "
    types += '"my ""odd"" name", label_text, turn'
    for view in ("predictions", "scores", "example_scores", "map_losses"):
        found = query("results.duckdb", f"SELECT DISTINCT {types} FROM {view}").values.tolist()
        assert found == [["BOOLEAN", "BIGINT", "DATE", "VARCHAR[]", 0.5, "mine", 1]]
    sql = 'SELECT count(DISTINCT "group"), count(DISTINCT document) FROM scores GROUP BY level'
    assert query("results.duckdb", sql).values.tolist() == [[1, 3]] * 12


def test_a_servers_reasoning_is_kept_and_half_a_character_loses_no_row(psc, smollm3):
    Path("p.txt").write_text("a\nb\n")

    def script(request):
        odd = request["messages"][-1]["content"] == "b"
        return {"content": "Five \ud83d." if odd else "Five.", "reasoning_content": "Hm. So."}

    with chat_server(script) as (address, requests):
        flags = "--system", "S", "--template-option", "enable_thinking=true", "--api-base", address
        assert (
            "1 responses held half"
            in psc("generate", "p.txt", "-m", "m", "-o", "c.jsonl", *flags).err
        )
    assert requests[0]["messages"][0] == {"role": "system", "content": "S"}
    assert requests[0]["chat_template_kwargs"] == {"enable_thinking": True}
    psc("capture", "c.jsonl", "-m", smollm3, "-o", "s", "--section", "all")
    assert Store("s").rows()["reference"].to_pylist() == [
        "Hm. So.",
        "Five.",
        "Hm. So.",
        "Five \ufffd.",
    ]


def test_capture_sees_the_very_tokens_that_vllm_generated(psc, smollm3):
    words = AutoTokenizer.from_pretrained(smollm3)
    asked = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Add."}]
    given = words.apply_chat_template(asked, add_generation_prompt=True, return_dict=False)
    written = [
        token
        for text in ("<think>\nH", "m.\n</think>\n\nFi", "ve.")
        for token in words.encode(text)
    ]
    answer = {"content": "\n\nFive.", "reasoning": "\nHm.\n", "prompt_token_ids": given}
    answer["token_ids"] = [*written, words.eos_token_id]
    with chat_server(lambda request: answer) as (address, requests):
        prompts = write_jsonl(Path("p.jsonl"), [{"messages": asked}])
        psc("generate", prompts, "-m", "m", "-o", "c.jsonl", "--api-base", address, "--top-k", 7)
    assert (requests[0]["top_k"], requests[0]["return_token_ids"]) == (7, True)
    psc("capture", "c.jsonl", "-m", smollm3, "-o", "s", "--section", "all")
    found = Store("s").rows(["reference", "tokens"]).to_pydict()
    assert found == {"reference": ["Hm.", "Five."], "tokens": [given + written] * 2}


@pytest.fixture(scope="module")
def real():
    """A model that writes real text, and what it says when nothing stops it."""
    model, prompt = load_model(tiny.SMOLLM2), "Write a short letter to a friend."
    sampling = Sampling(max_new_tokens=40, temperature=0, one_paragraph=False)
    [whole] = model.generate([Request(model.tokenize_prompt(prompt))], sampling)
    return {"prompt": prompt, "completion": whole.text}


@pytest.mark.parametrize("unit", ["line", "sentence", "tokens:12"])
def test_a_greedy_regeneration_and_peek_stop_where_the_unit_does(real, tmp_path, unit):
    corpus = write_jsonl(tmp_path / "c.jsonl", [real | {"finished": False}])
    capture(corpus, tiny.SMOLLM2, tmp_path / "s", unit=unit)
    options = {"temperature": 0, "max_new_tokens": 40}
    decode(tmp_path / "s", "regenerated", tmp_path / "p.jsonl", split="all", options=options)
    references = [row["reference"] for row in rows_of(tmp_path / "p.jsonl")]
    assert references
    assert [row["text"].strip() for row in rows_of(tmp_path / "p.jsonl")] == [
        r.strip() for r in references
    ]
    seen = list(peek(real["prompt"], tiny.SMOLLM2, "previous", scorer=None, unit=unit, **options))
    assert [one.paragraph for one in seen if not one.cut] == references


@pytest.mark.parametrize(
    ("unit", "carrier"),
    [
        ("paragraph", "\n\n"),
        ("line", "\n"),
        ("sentence", "."),
        ("comma", ","),
        ("turn", "assistant\n"),
    ],
)
def test_the_carrier_follows_the_unit(tmp_path, llama, corpus, unit, carrier):
    capture(corpus, llama, tmp_path, unit=unit)
    model = Subject.of(Store(tmp_path), None).model
    assert model.detokenize(model.carrier()).startswith("<s>")
    assert model.detokenize(model.carrier()[1:]).endswith(carrier)


@pytest.mark.slow
@pytest.mark.parametrize("unit", ["line", "sentence", "turn", "tokens:24", "comma"])
def test_every_decoder_and_probe_takes_every_unit(psc, llama, unit):
    rows = [
        {
            "prompt": f"On {n}",
            "completion": "\n".join(tiny.paragraphs(n, 3)).title().replace(" Fog", ", fog"),
        }
        for n in range(30)
    ]
    write_jsonl(Path("c.jsonl"), rows)
    Path("s.toml").write_text(
        f"base = 'quick'\nmodel = '{llama}'\ncorpus = 'c.jsonl'\ncapture.unit = '{unit}'\n"
        "capture.held_out = 0.3\n"
        "fit.autoencoder = 'hashed'\ndecode.limit = 3\nsampling.max_new_tokens = 3\neval.scorers = "
        "['bleu']"
    )
    psc("run", "s.toml", "-o", "out")
    assert set(
        query(
            "out/results.duckdb",
            "FROM summary WHERE reads <> 'reference' AND decoder NOT LIKE '%within'",
        )["n"]
    ) == {3}
    write_jsonl(
        Path("t.jsonl"),
        [{"first": "tide", "second": t, "paragraph": "The tide gull."} for t in ("fog", "oar")],
    )
    for probe in ("layers", "tokens", "breaks", "steer"):
        flags = (
            "--pairs",
            "t.jsonl",
            "--form",
            "named",
            "--keep-all",
            "--unit",
            unit,
            "-s",
            "length",
        )
        psc("intervene", probe, "-m", llama, "-o", probe, "--window", 1, *flags)
        assert Store(f"{probe}/activations").division.unit == unit


def test_peek_skips_or_shows_the_reasoning_as_its_section_asks(smollm3, monkeypatch, psc):
    model = load_model(smollm3)
    script = model.tokenize("<think>\nTwo and three. So 5.\n</think>\n\nIt is 5. Done")
    follow_script(monkeypatch, script)

    def seen(**settings):
        found = peek("Add.", smollm3, "previous", scorer=None, unit="sentence", **settings)
        return [(one.section[0], one.paragraph, one.cut) for one in found]

    thoughts = [("r", "Two and three.", False), ("r", "So 5.", False)]
    assert seen(section="reasoning") == thoughts
    assert seen(section="all") == thoughts + seen()
    assert seen() == [("a", "It is 5.", False), ("a", "Done", False)]
    flags = "-d", "previous", "-s", "none", "--section", "all", "--max-new-tokens", 4
    assert "Two and\n        (cut off" in psc("peek", "Add.", "-m", smollm3, *flags).out


def test_a_documents_tokens_and_text_are_stored_once(tmp_path, llama):
    def size(lines):
        row = {"prompt": "a", "completion": "\n".join(tiny.WORDS[n % 13] for n in range(lines))}
        capture(write_jsonl(tmp_path / "c.jsonl", [row]), llama, tmp_path / str(lines), unit="line")
        return sum(
            pq.read_table(file).nbytes for file in (tmp_path / str(lines)).rglob("*.parquet")
        )

    assert size(200) < 10 * size(20)
    first, *_, last = Store(tmp_path / "200").examples(0)
    assert first["tokens"] is last["tokens"]
    assert last["text"][: last["seen"]] == load_model(llama).detokenize(
        last["tokens"][: last["position"] + 1]
    )


def test_a_trace_that_never_closes_is_cut_off_whatever_its_row_says(psc, llama):
    rows = [
        {"prompt": "a", "completion": "<think>\nFog.\n\nGulls.\n</think>\n\nTide."},
        {"prompt": "b", "completion": "<think>\nFog.\n\nGulls and"},
        {"prompt": "c", "completion": "", "finished": False, "server_error": "Too long."},
    ]
    corpus = write_jsonl(Path("c.jsonl"), rows)
    said = psc("capture", corpus, "-m", llama, "-o", "s", "--section", "reasoning").err
    assert "1 of the documents have reasoning that never closes" in said
    assert "1 of the documents hold no response, because the server refused" in said
    examples = Store("s").examples(0)
    assert [(row["reference"], row["finished"]) for row in examples] == [
        ("Fog.", True),
        ("Gulls.", True),
        ("Fog.", False),
    ]


@pytest.mark.parametrize("recorded", [True, False], ids=["recorded", "from an older store"])
def test_an_example_says_where_its_documents_answer_is(tmp_path, smollm3, recorded):
    row = {"prompt": "a", "reasoning": "It is 5, or `</think>`.", "completion": "Six."}
    capture(write_jsonl(tmp_path / "c.jsonl", [row]), smollm3, tmp_path / "s", section="reasoning")
    if not recorded:
        file = tmp_path / "s/documents/000000.parquet"
        pq.write_table(pq.read_table(file).drop_columns("section_spans"), file)
    [example] = Store(tmp_path / "s").examples(0)
    texts = {name: example["text"][start:end].strip() for name, start, end in example["sections"]}
    assert texts == {"reasoning": row["reasoning"], "answer": "Six."}


def test_a_store_that_was_begun_with_other_tokens_is_not_finished(psc, llama, corpus):
    words = "capture", corpus, "-m", llama, "-o", "s", "--part-size", 20
    psc(*words)
    file = Path("s/documents/000000.parquet")
    documents = pq.read_table(file)
    shifted = [[1, *tokens[1:]] for tokens in documents["tokens"].to_pylist()]
    column = documents.column_names.index("tokens")
    pq.write_table(documents.set_column(column, "tokens", pa.array(shifted)), file)
    assert "an earlier release found other boundaries" in psc(*words).err
    Path("s/000001.parquet").unlink()
    assert "Cannot finish" in psc(*words, fails=True).err


def test_a_store_that_another_process_begins_during_the_survey_is_finished(
    tmp_path, llama, corpus, monkeypatch
):
    survey = StorePlan._survey

    def survey_while_another_writes(plan, takes_fingerprints):
        monkeypatch.undo()
        capture(corpus, llama, tmp_path / "s", workers=Workers(shard=(0, 2), part_size=10))
        return survey(plan, takes_fingerprints)

    monkeypatch.setattr(StorePlan, "_survey", survey_while_another_writes)
    assert capture(corpus, llama, tmp_path / "s", workers=Workers(shard=(1, 2), part_size=10))
