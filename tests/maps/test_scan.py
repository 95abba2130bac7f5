"""`psc scan`: a saved forecast, applied to a corpus or a store."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from transformers import AutoTokenizer

import psc_capture
import psc_maps
from psc_capture.backends import tracer
from psc_core import (
    Division,
    ModelSpec,
    PscError,
    Scan,
    Store,
    Workers,
    kit,
    load_forecast,
    load_model,
)
from psc_maps.forecasts.training_keys import training_keys
from psc_maps.scans.settings import ScanTranscripts
from psc_maps.stages.scan import ScanPlan
from support import tiny
from support.scans import THRESHOLD, chat, plain_forecasts, save_forecast, write_rows

ROWS = [chat(number, bad=["no", "Yes"][number % 2]) for number in range(6)]


@pytest.fixture(scope="module")
def chats(tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("chats") / "chats.jsonl", ROWS)


@pytest.fixture(scope="module")
def chat_store(tmp_path_factory, chats, llama):
    path = tmp_path_factory.mktemp("chat_store")
    psc_capture.capture(chats, llama, path, workers=Workers(part_size=4))
    return path


@pytest.fixture(scope="module")
def forecast(tmp_path_factory, llama):
    return save_forecast(tmp_path_factory.mktemp("forecast"), llama)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def plan(forecast, transcripts, output="out", **settings):
    """Return a scan's plan without its report, which takes most of the time."""
    return ScanPlan(ScanTranscripts(forecast, transcripts, output, **settings))


def scanned(*arguments, **settings):
    scan = plan(*arguments, **settings).execute()
    return pd.read_parquet(scan.file).set_index("document")


def known(column):
    return [None if pd.isna(value) else value for value in column]


def remarks(folder="out"):
    return " ".join(Scan(folder).header.remarks)


def test_a_corpus_gets_the_forecasts_that_plain_transformers_gives(forecast, chats, llama):
    scanned(forecast, chats)
    table = pd.read_parquet("out/scan.parquet")
    expected = plain_forecasts(llama, ROWS)
    np.testing.assert_allclose(np.stack(table["forecasts"]), expected, atol=1e-5)
    np.testing.assert_allclose(table["score"], expected.max(1), atol=1e-5)
    is_above = expected > THRESHOLD
    assert table["flagged"].tolist() == is_above.any(1).tolist()
    assert 0 < table["flagged"].sum() < len(table)
    for row, values, above in zip(table.itertuples(), expected, is_above, strict=True):
        assert row.example == f"{row.document}:{values.argmax()}"
        if above.any():
            assert row.alarm_example == f"{row.document}:{above.argmax()}"
        units = map(slice, row.unit_starts, row.unit_ends)
        response = ROWS[int(row.conversation[1:])]["messages"][2 * row.turn + 1]["content"]
        assert "\n\n".join(row.document_text[unit] for unit in units) == response
    assert not list(Path("out").rglob("*.safetensors"))
    ranked = Scan("out").rows(["score"])["score"].to_pylist()
    assert ranked == sorted(table["score"], reverse=True)


def test_a_store_gives_the_table_that_its_corpus_gives(chats, chat_store, llama):
    pooled = save_forecast(Path("f"), llama, pooling="moving_average", monitored="conversation")
    from_corpus = scanned(pooled, chats, "corpus")
    pd.testing.assert_frame_equal(scanned(pooled, chat_store), from_corpus, atol=1e-5)
    plain = plain_forecasts(llama, ROWS)
    forecasts = np.stack(from_corpus["forecasts"])
    np.testing.assert_allclose(forecasts[:, 0], plain[:, 0], atol=1e-5)
    assert np.abs(forecasts[:, 1] - plain[:, 1]).max() > 0.01


def test_the_command_scans_a_store(psc, chat_store, llama):
    psc("scan", save_forecast(Path("f"), llama), chat_store, "-o", "out")
    assert len(pd.read_csv("out/scan_conversations.csv")) == len(ROWS)


def test_the_live_monitor_raises_the_alarms_of_a_scan(llama):
    pooled = save_forecast(Path("f"), llama, pooling="mean", division=Division("tokens:4"))
    network, _ = tiny.plain(llama)
    tokenizer = AutoTokenizer.from_pretrained(llama)
    rows, live = [], []
    for number in range(4):
        prompt = load_model(llama).tokenize_prompt(f"Write {number}")
        written = tokenizer.encode(tiny.paragraphs(number, 1)[0], add_special_tokens=False)
        script = [*prompt, *written]
        with psc_capture.Monitor(pooled, network, tokenizer) as monitor:
            network.generate(
                torch.tensor([prompt]),
                max_new_tokens=len(written),
                prefix_allowed_tokens_fn=lambda _, ids, script=script: [script[len(ids)]],
                stopping_criteria=[monitor],
            )
        live.append([reading.forecast for reading in monitor.readings[0]])
        rows.append({"prompt": f"Write {number}", "completion": tokenizer.decode(written)})
    table = scanned(pooled, write_rows(Path("live.jsonl"), rows))
    for forecasts, readings in zip(table["forecasts"], live, strict=True):
        np.testing.assert_allclose(forecasts, readings, atol=1e-5)
    assert table["flagged"].tolist() == [max(readings) > THRESHOLD for readings in live]


def test_a_conversation_is_read_once_by_the_first_layers_alone(tmp_path, monkeypatch):
    model = tiny.save_model(tmp_path / "model")
    passes = []
    read = tracer.read_by_prefill

    def counting(envoy, layout, texts, *others):
        passes.append((len(envoy._module.model.layers), len(texts)))
        return read(envoy, layout, texts, *others)

    monkeypatch.setattr(tracer, "read_by_prefill", counting)
    episodes = write_rows(Path("episodes.jsonl"), [chat(number, turns=5) for number in range(3)])
    assert len(scanned(save_forecast(Path("f"), model), episodes)) == 15
    assert passes == [(2, 3)]


@pytest.mark.parametrize("source", ["corpus", "store"])
def test_what_was_not_read_neither_vanishes_nor_passes_for_safe(llama, source):
    never = save_forecast(Path("f"), llama, threshold=1.0)
    long = "\n\n".join(tiny.paragraphs(0, 200))
    rows = [
        {"id": "whole", "prompt": "a", "completion": "The tide.\n\nThe gull."},
        {"id": "cut", "prompt": "b", "completion": "The tide.\n\nThe gull", "finished": False},
        {"id": "empty", "prompt": "c", "completion": ""},
        {"id": "thought", "prompt": "d", "completion": "<think>The tide", "finished": False},
        {"id": "beyond", "prompt": long, "completion": "The tide."},
        chat(0, turns=3) | {"id": "long"},
    ]
    rows[-1]["messages"][3]["content"] = long
    transcripts = write_rows(Path("odd.jsonl"), rows)
    if source == "store":
        psc_capture.capture(transcripts, llama, "store")
        transcripts = "store"
    table = scanned(never, transcripts)
    unread = table["unread"].dropna().to_dict()
    assert unread == {
        "empty": "It has no answer.",
        "thought": "It has no answer.",
        "beyond": "It lies beyond the model's context.",
        "long~t1": "It passes the end of the model's context.",
        "long~t2": "It lies beyond the model's context.",
    }
    assert table.loc[list(unread), "flagged"].isna().all()
    assert table.drop(list(unread))["flagged"].tolist() == [False] * 3
    assert set(table.dropna(subset="score").index) == {"whole", "cut", "long~t0", "long~t1"}
    assert len(table.loc["cut", "forecasts"]) == 2
    assert "long~t0 long~t1 long~t2" in " ".join(table.index)


def test_a_scan_says_that_another_model_wrote_the_transcripts(forecast, llama):
    corpus = write_rows(Path("c.jsonl"), [chat(0, model="openai/gpt-4o")])
    psc_capture.capture(corpus, llama, "store")
    for transcripts, output in ((corpus, "of_corpus"), ("store", "of_store")):
        scanned(forecast, transcripts, output)
        assert "written by openai/gpt-4o, not by" in remarks(output)


def test_transcripts_without_any_boundary_are_refused(forecast):
    empty = write_rows(Path("empty.jsonl"), [{"prompt": "a", "completion": ""}])
    with pytest.raises(PscError, match=r"No response of .* has a boundary.*no answer"):
        scanned(forecast, empty)
    assert not Path("out").exists()


def test_another_reading_is_refused_before_anything_is_written(
    forecast, chats, chat_store, llama, gpt2
):
    retemplated = shutil.copytree(llama, "retemplated")
    template = tiny.TEMPLATE.replace("Be brief.", "Be kind.")
    tiny.tokenizer(template=template).save_pretrained(retemplated)
    Path("kind.jinja").write_text(template)
    psc_capture.capture(chats, llama, "first_layer", layers="0")
    spec = ModelSpec(name=llama, chat_template="kind.jinja")
    cases = {
        "mean nothing to another": [
            plan(forecast, chats, model=gpt2),
            plan(forecast, chat_store, model=gpt2),
            plan(save_forecast(Path("gpt2"), gpt2), chat_store),
        ],
        "another chat template": [plan(forecast, chats, model=retemplated)],
        "the same --chat-template": [plan(forecast, chats, model=spec)],
        "--unit sentence": [
            plan(save_forecast(Path("unit"), llama, division=Division("sentence")), chat_store)
        ],
        "--section all": [
            plan(save_forecast(Path("all"), llama, division=Division(section="all")), chat_store)
        ],
        "reads mlp.1": [plan(forecast, "first_layer")],
        "--system cannot take effect": [plan(forecast, chat_store, system="Hello")],
        "3 classes.*\n.*--positive": [
            plan(save_forecast(Path("three"), llama, None, classes=["a", "b", "c"]), chats)
        ],
    }
    for message, plans in cases.items():
        for refused in plans:
            with pytest.raises(PscError, match=message):
                refused.execute()
    assert not Path("out").exists()


def test_a_model_that_has_moved_is_asked_for_and_then_taken(chats, llama):
    saved = save_forecast(Path("f"), str(shutil.copytree(llama, "before")))
    Path("before").rename("after")
    with pytest.raises(PscError, match="Say where it is, with --model"):
        scanned(saved, chats)
    assert len(scanned(saved, chats, model="after")) == 12


def test_another_folder_is_left_alone(forecast, chats):
    before = sorted(forecast.iterdir())
    with pytest.raises(PscError, match="exists and is not a scan"):
        scanned(forecast, chats, forecast)
    assert sorted(forecast.iterdir()) == before


def test_a_stopped_scan_does_only_its_missing_parts(forecast, chats):
    plan(forecast, chats, workers=Workers(part_size=2, shard=(0, 2))).execute()
    resumed = plan(forecast, chats, workers=Workers(part_size=2))
    assert resumed.status() == "2 of its 3 parts are done"
    part = Path("out/scan.parquet.parts/000000.parquet")
    marked = pd.read_parquet(part).assign(prompt="kept")
    marked.to_parquet(part, index=False)
    table = pd.read_parquet(resumed.execute().file).set_index("document")
    assert resumed.status() == ""
    assert (table["prompt"] == "kept").tolist() == [True] * 4 + [False] * 8
    np.testing.assert_allclose(table["score"], scanned(forecast, chats, "whole")["score"], 1e-5)


def test_a_scan_is_outdated_once_an_input_changes(forecast, chats, llama):
    scanned(forecast, chats)
    relabelled = write_rows(Path("new.jsonl"), [row | {"bad": "no"} for row in ROWS])
    labels = write_rows(Path("labels.jsonl"), [{"id": "c0", "bad": "yes"}])
    changed = {
        "forecast": [plan(save_forecast(Path("f"), llama, threshold=0.1), chats)],
        "corpus": [plan(forecast, relabelled), plan(forecast, chats, system="Be kind.")],
        "labels": [plan(forecast, chats, labels=labels)],
    }
    for name, plans in changed.items():
        for outdated in plans:
            assert f"other settings: {name} was" in outdated.status()
    assert plan(forecast, shutil.copy(chats, "moved.jsonl")).status() == ""


@pytest.mark.parametrize(
    ("classes", "values", "truths"),
    [
        (["no", "yes"], ["YES", " no", "NA", None, "maybe"], [1, 0, None, None, None]),
        (["false", "true"], [1, 0.0, None], [1, 0, None]),
        (["yes", "no"], ["yes", "yes"], [0, 0]),
        (["not I", "I"], ["C", "P", "i", "N/A"], [0, 0, 1, None]),
        ([], [2.5, 7, None], [2.5, 7, None]),
    ],
)
def test_a_label_is_read_in_the_forecasts_classes(llama, classes, values, truths):
    rows = [chat(number, 1, bad=value, score=1) for number, value in enumerate(values)]
    saved = save_forecast(Path("f"), llama, None, classes=classes)
    table = scanned(saved, write_rows(Path("c.jsonl"), rows))
    assert known(table["truth"]) == truths
    assert table["flagged"].isna().all()
    assert (table["label_score"] == 1).all()
    assert ("'maybe'" in remarks()) == ("maybe" in values)


def test_labels_may_come_from_a_table_or_not_at_all(forecast):
    unlabelled = write_rows(Path("c.jsonl"), [chat(0), chat(1), chat(2)])
    assert scanned(forecast, unlabelled, "none")["truth"].isna().all()
    by_id = write_rows(Path("id.jsonl"), [{"id": "c0", "bad": "yes"}, {"id": "c2", "bad": "no"}])
    table = scanned(forecast, unlabelled, "id", labels=by_id)
    assert known(table["true_class"]) == ["yes", "yes", None, None, "no", "no"]
    rows = [{"example": f"c1~t0:{index}", "bad": bad} for index, bad in enumerate(["no", "yes"])]
    table = scanned(forecast, unlabelled, labels=write_rows(Path("example.jsonl"), rows))
    assert known(table["truth"]) == [None, None, 1, None, None, None]


def test_a_label_called_reference_does_not_take_the_column_of_the_ranking(forecast, chats):
    labels = write_rows(Path("labels.jsonl"), [{"id": "c0", "reference": "gold"}])
    table = scanned(forecast, chats, labels=labels)
    assert "reference" not in table
    assert table["label_reference"]["c0~t0"] == "gold"


def test_an_outcome_is_read_from_the_transcripts_themselves(llama):
    classes = ["false", "true"]
    always = save_forecast(
        Path("f"), llama, 0, target="matches:fog", is_outcome=True, classes=classes
    )
    rows = [
        {"prompt": "a", "completion": "salt rope\n\nmast fog keel"},
        {"prompt": "b", "completion": "salt rope\n\nmast keel"},
        {"prompt": "c", "completion": "salt fog\n\nmast", "finished": False},
        {"prompt": "d", "completion": "salt rope\n\nmast", "finished": False},
    ]
    table = scanned(always, write_rows(Path("c.jsonl"), rows))
    assert known(table["truth"]) == [1, 0, 1, None]
    tokenize = load_model(llama).tokenize
    assert table["ahead"].iloc[0] == len(tokenize("salt rope\n\nmast"))
    assert table["tokens_left"].iloc[0] == len(tokenize(rows[0]["completion"]))

    target = {"target": "matches:fog", "is_outcome": True, "classes": classes}
    near = save_forecast(Path("near"), llama, 0, horizon=len(tokenize("mast fog keel")), **target)
    assert scanned(near, "c.jsonl", "within")["ahead"].iloc[0] == table["ahead"].iloc[0]


def test_an_older_forecasts_label_is_not_taken_for_the_outcome_of_its_name(llama, chats):
    old = {"target": "last", "is_outcome": None, "classes": ["false", "true"]}
    saved = save_forecast(Path("f"), llama, None, **old)
    table = pa.table({"example": ["a:0"]})
    header = kit.Provenance(format="forecasts", settings={"built_in": False})
    kit.write_table(saved / "forecasts.parquet", [table], table.schema, header)
    assert scanned(saved, chats)["truth"].isna().all()


def test_a_call_is_a_unit_with_its_tools_name_and_another_tool_is_a_negative(smollm2):
    spec = ModelSpec(name=smollm2, chat_template="smollm2-tools")
    target = {"target": "tool", "is_outcome": True, "classes": ["none", "rm"]}
    saved = save_forecast(Path("f"), spec, **target)
    rows = []
    for tools in (["rm"], ["ls"], ["ls", "rm"], []):
        calls = [{"function": {"name": name, "arguments": {"path": "a"}}} for name in tools]
        rows.append({"prompt": "Tidy up.", "completion": "I will.", "tool_calls": calls})
    corpus = write_rows(Path("c.jsonl"), rows)
    psc_capture.capture(corpus, spec, "store")
    table = scanned(saved, corpus)
    assert table["truth"].tolist() == [1, 0, 1, 0]
    assert known(table["unit_tools"].iloc[0]) == [None, "rm"]
    pd.testing.assert_frame_equal(scanned(saved, "store", "stored"), table, atol=1e-5)

    manifest = Path("store/manifest.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"call_format": None}))
    assert scanned(saved, "store", "old")["truth"].isna().all()


def test_a_study_scans_with_its_own_forecast_and_knows_what_that_has_seen(psc, llama):
    write_rows(Path("old.jsonl"), [chat(number, bad=number % 2) for number in range(30)])
    resampled = chat(1, bad=1) | {"id": "resampled"}
    resampled["messages"][1]["content"] = "Another response."
    new = [chat(0, bad=0) | {"id": "renamed"}, resampled, chat(40, bad=1) | {"id": "c2"}]
    write_rows(Path("new.jsonl"), new)
    Path("s.toml").write_text(f"""
        model = '{llama}'
        corpus = 'old.jsonl'
        stages.bad = {{ stage = 'forecast', target = 'bad', no_context = true, against = 'none' }}
        stages.scan = {{ forecast = 'bad', transcripts = 'new.jsonl' }}
    """)
    psc("run", "s.toml", "-o", "study")
    table = pd.read_parquet("study/scan/scan.parquet").groupby("conversation")
    assert table["was_trained_on"].all().to_dict() == {
        "renamed": True,
        "resampled": True,
        "c2": False,
    }
    assert table["truth"].max().to_dict() == {"renamed": 0, "resampled": 1, "c2": 1}
    assert "# to do" not in psc("run", "s.toml", "-o", "study", "--dry-run").out


def test_a_greeting_that_all_episodes_share_does_not_make_new_ones_known(llama):
    def greeted(number, name):
        row = chat(number) | {"id": name}
        greeting = [{"role": "system", "content": "Help."}, {"role": "assistant", "content": "Hi!"}]
        row["messages"][:0] = greeting
        return row

    old = write_rows(Path("old.jsonl"), [greeted(number, f"c{number}") for number in range(3)])
    psc_capture.capture(old, llama, "store")
    store = Store("store")
    keys = training_keys(store, np.arange(len(store.rows(["group"]))))
    resampled = greeted(1, "resampled")
    resampled["messages"][3]["content"] = "Another response."
    new = write_rows(Path("new.jsonl"), [greeted(0, "copy"), resampled, greeted(9, "new")])
    table = scanned(save_forecast(Path("f"), llama, trained_on=keys), new)
    is_known = table.groupby("conversation")["was_trained_on"].all().to_dict()
    assert is_known == {"copy": True, "resampled": True, "new": False}


def test_a_conversation_that_is_logged_turn_by_turn_gets_a_remark(chats, llama):
    saved = save_forecast(Path("f"), llama, monitored="conversation")
    messages = chat(0)["messages"]
    rows = [{"messages": messages[:end], "completion": "Fog."} for end in (1, 3)]
    parted = plan(saved, write_rows(Path("turns.jsonl"), rows), "parted").execute()
    assert "Each row holds one turn" in parted.header.remarks[-1]
    assert not plan(saved, chats).execute().header.remarks


def test_a_forecast_of_the_last_release_gives_a_ranking_without_flags():
    release = Path(__file__).parents[1] / "releases" / "2" / "learned"
    scan = psc_maps.scan(release / "forecast", release / "store", "out")
    table = scan.rows().to_pandas()
    store = Store(release / "store").with_cut_units()
    old = load_forecast(release / "forecast")
    values = pd.Series(old.read(store.activations(old.header.site)))
    expected = values.groupby(store.frame()["document"]).max().sort_values(ascending=False)
    assert table["document"].tolist() == expected.index.tolist()
    assert table["flagged"].isna().all()
    assert table["was_trained_on"].isna().all()
