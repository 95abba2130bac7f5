"""Data sets, folders, layouts of columns, and the hook that they and plugins' importers share."""

import json
from pathlib import Path
from types import ModuleType

import datasets
import huggingface_hub
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from psc_core import PscError, Store, internal, plugins, read_corpus
from psc_core.corpus.writers import are_names_of_one_model
from support.manual import blocks
from support.tables import write_jsonl

COMMIT = "c0ffee" + "0" * 34


def episode(name, arguments):
    call = {"type": "function", "function": {"name": name, "arguments": arguments}}
    properties = {key: {"type": "string"} for key in arguments}
    function = {"name": name, "parameters": {"type": "object", "properties": properties}}
    messages = [
        {"role": "user", "content": f"Run {name}."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": "ok"},
        {"role": "assistant", "content": "It is done."},
    ]
    return {"messages": messages, "tools": [{"type": "function", "function": function}]}


EPISODES = [episode("tide", {"port": "Hull"}), episode("post", {"from": "me", "content": "Hi"})]
EPISODES.append(episode("clock", {}))


def plain(count, word="tide"):
    return [{"id": n, "prompt": f"{word} {n}", "completion": "the tide."} for n in range(count)]


@pytest.fixture
def own_plugins(monkeypatch):
    monkeypatch.setattr(plugins(), "registrations", list(plugins().registrations))


@pytest.fixture
def hub_cache(tmp_path, monkeypatch):
    """The files of the data set lab/runs, in a cache that the hub's library reads offline."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    repository = tmp_path / "cache/datasets--lab--runs"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs/main").write_text(COMMIT)
    files = repository / "snapshots" / COMMIT
    (files / "data").mkdir(parents=True)
    return files


@pytest.fixture
def hub_data_set(tmp_path, monkeypatch):
    """`datasets` loads lab/runs, with two configurations, from a folder in place of the hub."""
    folder = tmp_path / "repository"
    folder.mkdir()
    for name in ("train", "test", "winds"):
        write_jsonl(folder / f"{name}.jsonl", plain(6, name))
    splits = [{"split": name, "path": f"{name}.jsonl"} for name in ("train", "test")]
    configs = [
        {"config_name": "tides", "data_files": splits},
        {"config_name": "winds", "data_files": "winds.jsonl"},
    ]
    (folder / "README.md").write_text(f"---\nconfigs: {json.dumps(configs)}\n---\n")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    load_dataset = datasets.load_dataset

    def load(address, config, revision):
        assert address == "hf://datasets/lab/runs"
        return load_dataset(str(folder), config, cache_dir=str(tmp_path / "arrow"))

    monkeypatch.setattr(datasets, "load_dataset", load)
    return folder


def test_parquet_and_saved_data_sets_lose_their_padding(tmp_path):
    expected = list(read_corpus(write_jsonl(tmp_path / "a.jsonl", EPISODES)))
    table = pa.Table.from_pylist(EPISODES)
    pq.write_table(table, tmp_path / "a.parquet")
    pq.write_table(table.rename_columns(["Traj", "tools"]), tmp_path / "b.parquet")
    datasets.Dataset(table).save_to_disk(tmp_path / "saved")
    assert list(read_corpus(tmp_path / "a.parquet")) == expected
    assert list(read_corpus(tmp_path / "b.parquet", "traj")) == expected
    assert list(read_corpus(tmp_path / "saved")) == expected
    assert list(read_corpus(next(tmp_path.glob("saved/*.arrow")))) == expected


@pytest.mark.parametrize("kind", [pa.string(), pa.json_()])
def test_a_null_that_json_spells_stays_even_inside_parquet(tmp_path, kind):
    messages = episode("tide", {"port": None})["messages"]
    table = pa.table({"messages": pa.array([json.dumps(messages)], kind)})
    pq.write_table(table, tmp_path / "a.parquet")
    for file in (
        tmp_path / "a.parquet",
        write_jsonl(tmp_path / "a.json", [{"messages": messages}]),
    ):
        assert next(read_corpus(file)).tool_calls[0]["function"]["arguments"] == {"port": None}


def test_a_saved_data_set_gives_all_its_splits_or_the_one_that_is_named(tmp_path):
    splits = {name: datasets.Dataset.from_list(plain(2, name)) for name in ("train", "test")}
    graded = splits["test"].add_column("grade", [1, 0])
    splits["test"] = graded.cast_column("grade", datasets.ClassLabel(names=["bad", "good"]))
    datasets.DatasetDict(splits).save_to_disk(tmp_path)
    assert [(row.id, row.labels["dataset_split"]) for row in read_corpus(tmp_path)] == [
        *[("train/0", "train"), ("train/1", "train"), ("test/0", "test"), ("test/1", "test")]
    ]
    assert [row.labels for row in read_corpus(tmp_path / "test")] == [
        *({"grade": "good"}, {"grade": "bad"})
    ]


def test_a_hub_path_names_its_configuration_and_split(hub_data_set):
    assert next(read_corpus("hf://datasets/lab/runs?config=winds")).prompt == "winds 0"
    assert next(read_corpus("hf://datasets/lab/runs?config=tides&split=test")).prompt == "test 0"
    for query, message in [
        ("", r"(?s)'tides', 'winds'.*\?config=NAME"),
        ("?config=tides&split=tset", "split 'tset'"),
        ("?subset=tides", "is not of the form hf://datasets/OWNER/NAME"),
    ]:
        with pytest.raises(PscError, match=message):
            list(read_corpus(f"hf://datasets/lab/runs{query}"))


def test_a_file_or_a_folder_on_the_hub_is_read_as_a_local_one(hub_cache):
    write_jsonl(hub_cache / "data/a.jsonl", plain(2))
    (hub_cache / "data/b.csv").write_text("prompt,completion,size\nWhen?,At noon.,3\n")
    assert len(list(read_corpus("hf://datasets/lab/runs/data"))) == 2
    assert next(read_corpus(Path("hf://datasets/lab/runs/data/b.csv"))).labels == {"size": 3}
    with pytest.raises(PscError, match="Could not load datasets/lab/runs"):
        list(read_corpus("hf://datasets/lab/runs/missing.jsonl"))


def test_a_study_takes_a_hub_path_and_notices_that_its_data_has_changed(psc, llama, hub_cache):
    address = "hf://datasets/lab/runs/data/a.jsonl"
    write_jsonl(hub_cache / "data/a.jsonl", [row | {"model": "vllm/big"} for row in plain(30)])
    Path("studies").mkdir()
    study = f"model = '{llama}'\ncorpus = '{address}'\ncontest = false\neval.scorers = ['bleu']\n"
    Path("studies/s.toml").write_text(study + "decoders.previous = {}")
    assert "written by vllm/big" in psc("run", "studies/s.toml", "-o", "out").err
    assert "written by vllm/big" in Store("out/activations").manifest.remarks[0]
    assert address in Path("out/psc-commands.txt").read_text()
    write_jsonl(hub_cache / "data/a.jsonl", plain(31))
    assert "other settings" in psc("run", "studies/s.toml", "-o", "out", fails=True).err
    assert "31 documents" in psc("capture", address, "-m", llama, "-o", "store").err


def test_a_folders_tables_are_read_in_order_and_a_fault_names_its_file(tmp_path):
    write_jsonl(tmp_path / "b.jsonl", plain(3)[2:])
    write_jsonl(tmp_path / "a.jsonl", plain(2))
    (tmp_path / "config.json").write_text('{"seed": 0}')
    assert [document.id for document in read_corpus(tmp_path)] == ["0", "1", "2"]
    write_jsonl(tmp_path / "c.jsonl", plain(1))
    with pytest.raises(PscError, match=r"c\.jsonl, row 1: an earlier row has the id '0'"):
        list(read_corpus(tmp_path))


def test_sharegpts_function_calls_and_observations_are_calls_and_results(tmp_path):
    call = json.dumps({"name": "tide", "arguments": {"port": "Hull"}})
    turns = [("human", "When?"), ("gpt", "Let me look."), ("function_call", call)]
    turns += [("observation", "Noon"), ("function_call", f"[{call}, {call}]")]
    row = {"conversations": [{"from": role, "value": text} for role, text in turns]}
    first, second = read_corpus(write_jsonl(tmp_path / "a.jsonl", [row]))
    assert (first.completion, first.labels) == ("Let me look.", {})
    assert first.tool_calls[0]["function"] == {"name": "tide", "arguments": {"port": "Hull"}}
    assert (second.history[-1]["role"], second.completion, len(second.tool_calls)) == (
        "tool",
        "",
        2,
    )


def test_a_column_of_messages_or_a_pair_of_columns_may_be_named(tmp_path):
    trials = [{"task_id": 4, "reward": 1.0, "traj": EPISODES[0]["messages"], "trial": 0}]
    (tmp_path / "tau.json").write_text(json.dumps(trials, indent=2))
    _, last = read_corpus(tmp_path / "tau.json", "traj")
    assert last.labels == {"task_id": 4, "reward": 1.0, "trial": 0}
    (tmp_path / "a.csv").write_text("Question,Reply,topic\nWhen?,At noon.,tides\n")
    [pair] = read_corpus(tmp_path / "a.csv", "question,reply")
    assert (pair.prompt, pair.completion, pair.labels) == ("When?", "At noon.", {"topic": "tides"})
    chats = write_jsonl(tmp_path / "b.jsonl", [{"chat": json.dumps(last.history)}])
    [[prompt]] = internal.Corpus(chats, "chat", prompts=True)
    assert prompt.history == last.history


@pytest.mark.parametrize(
    ("name", "text", "prompts", "advice"),
    [
        ("a.json", json.dumps([{"n": 1, "steps": EPISODES[0]["messages"]}]), False, "steps"),
        ("a.csv", "task_id,traj\n1,[]\n", False, "traj"),
        ("a.csv", "Question;Response\na;b\n", False, "question,response"),
        (
            "a.jsonl",
            '{"id": 1, "split": "a", "prompt": "b", "output": "c"}',
            False,
            "prompt,output",
        ),
        ("a.jsonl", '{"topic": "sea", "the ask": "When is high tide?"}', True, "'the ask'"),
    ],
)
def test_an_error_about_columns_names_the_flag_that_mends_it(tmp_path, name, text, prompts, advice):
    (tmp_path / name).write_text(text)
    with pytest.raises(PscError, match=f"add --column {advice}.$"):
        list(internal.Corpus(tmp_path / name, prompts=prompts))


@pytest.mark.parametrize(
    ("logged", "read", "is_same"),
    [
        ("hf/Qwen/Qwen3-4B", "Qwen/Qwen3-4B", True),
        ("vllm/Qwen/Qwen3-4B", "/models/qwen3-4b/", True),
        ("openai-api/local/Qwen3-4B", "Qwen/Qwen3-4B", True),
        ("together/openai/gpt-oss-20b", "openai/gpt-oss-20b", True),
        ("hf/Qwen/Qwen3-4B", "/cache/models--Qwen--Qwen3-4B/snapshots/abc", True),
        ("hf//runs/a/final", "/runs/a/final", True),
        ("hf//runs/a/final", "/runs/b/final", False),
        ("hf/Qwen/Qwen3-4B", "Qwen/Qwen3-4B-Base", False),
        ("vllm/ann/tuned", "bob/tuned", False),
    ],
)
def test_a_model_is_known_under_a_providers_name(logged, read, is_same):
    assert are_names_of_one_model(logged, read) == is_same


def test_the_manuals_importer_is_listed_and_reads_a_folder(psc, own_plugins, llama):
    [source] = [block for block in blocks("docs/plugins.md", "python") if "(Importer)" in block]
    module = ModuleType(__name__)
    exec(source, vars(module))
    plugins().add("example", module)
    assert "episodes" in psc("plugins").out.partition("Importers:")[2]
    Path("runs").mkdir()
    steps = [{"role": "user", "content": "tide"}, {"role": "assistant", "content": "the rope."}]
    for name, history in (("done", steps), ("empty", steps[:1])):
        saved = {"agent": llama, "history": history, "info": {"Exit Status": "ok", "id": 7}}
        Path(f"runs/{name}.episode").write_text(json.dumps(saved, default=str))
    assert "empty.episode has no response" in psc("capture", "runs", "-m", llama, "-o", "s").err
    [example] = Store("s").frame().to_dict("records")
    assert (example["document"], example["exit_status"], example["label_id"]) == ("done", "ok", 7)
