"""A store's opponents, against plain transformers, and the cache that holds them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import psc_capture
from psc_capture.opponents import peer
from psc_capture.opponents.capped_config import capped_config
from psc_capture.opponents.windows import Windows
from psc_core import ModelSpec, PscError, Store, Workers, internal, kit, plugins
from support import tiny

HERE = ModelSpec(name="")
RELEASES = Path(__file__).parents[1] / "releases"


def capture(folder, model, rows, **settings):
    folder.mkdir(exist_ok=True)
    corpus = folder / "corpus.jsonl"
    corpus.write_text("".join(json.dumps(row) + "\n" for row in rows))
    psc_capture.capture(corpus, model, folder / "store", **settings)
    return Store(folder / "store")


def responses(count=4, paragraphs=3):
    """The first is cut off, and its prompt spells a special token."""
    rows = [
        {"id": n, "prompt": f"Write {n}", "completion": "\n\n".join(tiny.paragraphs(n, paragraphs))}
        for n in range(count)
    ]
    rows[0] |= {"prompt": "Say </s> é", "completion": rows[0]["completion"][:-1], "finished": False}
    return rows


@pytest.fixture(scope="module")
def captured(tmp_path_factory, llama):
    """A store of two shards, with both its opponents."""
    folder = tmp_path_factory.mktemp("captured")
    store = capture(folder, llama, responses(), workers=Workers(part_size=2)).with_cut_units()
    internal.open_opponents(store, None, None, HERE)
    return store


@pytest.fixture
def copied(captured, tmp_path):
    return Store(shutil.copytree(captured.path, tmp_path / "copy")).with_cut_units()


@pytest.fixture
def without_psc_capture(monkeypatch):
    others = [entry for entry in plugins().registrations if entry.kind != "opponent"]
    monkeypatch.setattr(plugins(), "registrations", others)


def all_examples(store):
    return [example for shard in store.shards for example in store.examples(shard)]


def last_streams(model, blocks, tokens):
    """`[layers, width]` at the last token, from plain hooks."""
    outputs = []

    def keep(_, __, output):
        outputs.append(output[0] if isinstance(output, tuple) else output)

    hooks = [block.register_forward_hook(keep) for block in blocks]
    with torch.no_grad():
        model(torch.tensor([tokens]))
    for hook in hooks:
        hook.remove()
    return torch.stack(outputs)[:, 0, -1].numpy()


def activations(opponents, role):
    opponent = opponents.by_role[role]
    return opponent.store.activations()[opponent.indices]


def test_the_untrained_opponent_is_several_fresh_models_on_the_stores_tokens(captured, llama):
    opponents = internal.open_opponents(captured, None, None, HERE)
    streams = activations(opponents, "untrained")
    assert streams.shape == (12, 3, 512)
    assert opponents.by_role["untrained"].name == "untrained llama (16 seeds, 3 layers of 32)"
    by_seed = streams.reshape(12, 3, 16, 32).transpose(2, 0, 1, 3)
    config = transformers.AutoConfig.from_pretrained(llama, tie_word_embeddings=True)
    for seed in (0, 15):
        torch.manual_seed(kit.derive_seed("untrained opponent", seed))
        model = transformers.AutoModelForCausalLM.from_config(config)
        expected = [
            last_streams(model, model.model.layers, example.seen_tokens)
            for example in all_examples(captured)
        ]
        np.testing.assert_allclose(by_seed[seed], expected, atol=1e-4)
    studied = captured.activations([0, 1, 2])
    assert all(np.abs(np.corrcoef(each.ravel(), studied.ravel())[0, 1]) < 0.5 for each in by_seed)


def test_the_peer_reads_all_the_text_before_a_boundary_as_text(copied, tmp_path):
    folder = tiny.save_model(tmp_path / "peer", "gpt2", seed=3)
    state = torch.get_rng_state()
    shutil.rmtree(copied.path / "opponents")
    opponents = internal.open_opponents(copied, folder, None, HERE)
    assert torch.equal(state, torch.get_rng_state())

    model, blocks = tiny.plain(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    expected = []
    for example in all_examples(copied):
        # A break is split in two inside a text, so the text is tokenised whole and then cut.
        whole = tokenizer(example.text, split_special_tokens=True, return_offsets_mapping=True)
        count = sum(end <= example.seen for _, end in whole.offset_mapping)
        assert tokenizer.decode(whole.input_ids[1:count]) == example.text[: example.seen]
        expected.append(last_streams(model, blocks, whole.input_ids[:count]))
    np.testing.assert_allclose(activations(opponents, "peer"), expected, atol=1e-4)
    assert opponents.by_role["peer"].parameters == model.num_parameters()


def test_a_peer_with_a_short_context_reads_long_texts_and_never_what_follows(tmp_path, llama):
    short = tiny.save_model(tmp_path / "peer", "gpt2", style="merge", max_position_embeddings=48)
    opening = "\n\n".join(tiny.paragraphs(0, 8))
    endings = ["The tide.", "  indented " + "rope " * 60, "\n* salt."]
    rows = [{"prompt": "Write", "completion": f"{opening}\n\n{ending}"} for ending in endings]
    store = capture(tmp_path, llama, rows)
    streams = activations(internal.open_opponents(store, short, None, HERE), "peer")
    by_text = {}
    for example, stream in zip(all_examples(store), streams, strict=True):
        first = by_text.setdefault(example.text[: example.seen], stream)
        np.testing.assert_allclose(stream, first, atol=1e-4)
    assert max(map(len, by_text)) > 10 * 48
    assert len(np.unique(streams.round(2), axis=0)) >= len(by_text)


def test_windows_give_each_boundary_a_third_of_the_context_for_little_more_than_a_pass():
    windows = Windows(context=91, start_tokens=[-1])
    for length in range(1, 1001):
        windows.add(range(length))
    read = [
        sequence[: position + 1]
        for sequence, positions in zip(windows.sequences, windows.positions, strict=True)
        for position in positions
    ]
    for length, tokens in enumerate(read, 1):
        assert min(length, 30) < len(tokens) <= 91
        assert tokens == [-1, *range(length - len(tokens) + 1, length)]
    assert sum(map(len, windows.sequences)) < 1550


def test_a_copied_store_serves_both_views_without_any_model(copied, without_psc_capture):
    whole_units = Store(copied.path)
    with_cut, without = (
        internal.open_opponents(view, None, None, HERE) for view in (copied, whole_units)
    )
    assert not without.missing
    assert without.visible is whole_units
    is_whole = ~copied.rows(["cut_unit"])["cut_unit"].to_numpy()
    assert not is_whole.all()
    for role in ("untrained", "peer"):
        expected = activations(with_cut, role)[is_whole]
        np.testing.assert_array_equal(activations(without, role), expected)


def test_cut_units_that_would_take_much_reading_are_read_only_once_they_are_needed(tmp_path, llama):
    completion = "The tide is in. " * 5 + "\n\nAnd then"
    rows = [{"prompt": f"Go {n}", "completion": completion, "finished": False} for n in range(3)]
    store = capture(tmp_path, llama, rows)
    first = internal.open_opponents(store, None, None, HERE)
    with_cut = internal.open_opponents(store.with_cut_units(), None, None, HERE)
    later = internal.open_opponents(store, None, None, HERE)
    for role in ("untrained", "peer"):
        assert len(first.by_role[role].store.rows(["row"])) == 3
        assert len(with_cut.by_role[role].store.rows(["row"])) == 6
        assert later.by_role[role].store.path == with_cut.by_role[role].store.path
        np.testing.assert_allclose(activations(first, role), activations(later, role), atol=1e-4)


def test_capture_accepts_a_store_that_has_opponents(captured, llama):
    assert psc_capture.capture(captured.path.parent / "corpus.jsonl", llama, captured.path)
    assert len(list(captured.path.glob("opponents/*"))) == 2


@pytest.mark.parametrize("file", ["000001.safetensors", "000000.parquet", "manifest.json"])
def test_a_damaged_cache_is_made_again(copied, captured, file):
    [folder] = copied.path.glob("opponents/peer-*")
    content = bytearray((folder / file).read_bytes())
    middle = len(content) // 2
    content[middle:] = bytes(8) + content[middle + 8 :] if "safetensors" in file else b""
    (folder / file).write_bytes(content)
    mended, original = (
        internal.open_opponents(store, None, None, HERE) for store in (copied, captured)
    )
    np.testing.assert_array_equal(activations(mended, "peer"), activations(original, "peer"))


def test_a_usual_peer_that_cannot_be_had_is_missing_until_it_can(copied, tmp_path, monkeypatch):
    shutil.rmtree(*copied.path.glob("opponents/peer-*"))
    description = internal.describe_opponents(copied, None, None)
    earlier = kit.Provenance(format="forecasts", settings={"missing_opponents": ["peer"]})
    with monkeypatch.context() as patch:
        patch.setattr(peer, "USUAL_PEER", str(tmp_path / "absent"))
        opponents = internal.open_opponents(copied, None, None, HERE)
        assert list(opponents.by_role) == ["untrained"]
        assert "absent cannot be used" in opponents.missing["peer"]
        assert not internal.has_new_opponent(copied, None, None, earlier)
        assert internal.describe_opponents(copied, None, None) == description
    assert internal.has_new_opponent(copied, None, None, earlier)
    assert not internal.has_new_opponent(copied, "none", None, earlier)
    assert not internal.open_opponents(copied, None, None, HERE).missing


def test_without_psc_capture_both_opponents_are_missing(planted, without_psc_capture):
    missing = internal.open_opponents(planted, None, None, HERE).missing
    assert all("needs psc-capture" in missing[role] for role in ("untrained", "peer"))


def test_a_model_of_gpt2s_family_gets_another_peer(tmp_path, gpt2, llama):
    store = capture(tmp_path, gpt2, responses())
    opponents = internal.open_opponents(store, None, None, HERE)
    assert opponents.by_role["peer"].name == llama
    assert opponents.by_role["untrained"].name.startswith("untrained gpt2")


def test_a_store_as_the_peer_is_matched_by_its_texts(captured, tmp_path, gpt2):
    rows = responses()
    rows[1]["completion"] += " More."
    other = capture(tmp_path, gpt2, rows[::-1])
    opponent = internal.open_opponents(captured, str(other.path), None, HERE).by_role["peer"]
    assert opponent.indices.tolist() == [9, 10, 11, 6, 7, -1, 3, 4, 5, 0, 1, 2]


def test_a_peers_store_with_few_layers_or_less_text_is_no_fair_opponent(tmp_path, llama, gpt2):
    rows = responses()
    briefed = [row | {"system": f"Think of number {n}."} for n, row in enumerate(rows)]
    store = capture(tmp_path / "ours", llama, briefed)

    def reason(name, rows, **settings):
        other = capture(tmp_path / name, gpt2, rows, **settings)
        return internal.open_opponents(store, str(other.path), None, HERE).missing.get("peer")

    assert reason("alike", briefed) is None
    assert "has not read all the text" in reason("unbriefed", rows)
    assert "fewer of its model's layers" in reason("shallow", briefed, layers="0")


def test_a_peers_store_keeps_the_boundary_before_a_unit_that_passes_its_context(tmp_path, llama):
    rows = [{"prompt": f"Go {n}", "completion": "The tide. " * 40**n} for n in range(2)]
    short = tiny.save_model(tmp_path / "short", seed=1, max_position_embeddings=64)
    store = capture(tmp_path / "ours", llama, rows)
    other = capture(tmp_path / "theirs", short, rows)
    assert other.manifest.counts["too_long"] == 1
    opponent = internal.open_opponents(store, str(other.path), None, HERE).by_role["peer"]
    assert opponent.indices.tolist() == [0, 1]


def test_the_studied_model_an_unlike_store_and_an_absent_model_are_refused_as_peers(
    captured, tmp_path, llama, gpt2
):
    same_model = capture(tmp_path / "same", llama, responses(), layers="0")
    sentences = capture(tmp_path / "sentences", gpt2, responses(), unit="sentence")
    refusals = {
        llama: "is the studied model",
        captured.path: "is this one",
        same_model.path: "is of the studied model",
        sentences.path: "has the unit sentence",
        tmp_path / "absent": "absent cannot be used",
    }
    for against, message in refusals.items():
        with pytest.raises(PscError, match=message):
            internal.describe_opponents(captured, str(against), None)
    with pytest.raises(PscError, match="absent cannot be used"):
        internal.check_opponents(str(tmp_path / "absent"), None)


@pytest.mark.parametrize("release", ["1", "2"])
def test_a_released_store_whose_model_is_gone_gets_a_llama(tmp_path, release):
    store = Store(shutil.copytree(RELEASES / release / "store", tmp_path / "store"))
    opponents = internal.open_opponents(store, None, None, HERE)
    assert "Llama, in place of the studied architecture" in opponents.by_role["untrained"].name
    for opponent in opponents.by_role.values():
        assert opponent.store.rows(["example"]).take(opponent.indices) == store.rows(["example"])


def test_a_moved_model_gives_its_architecture_without_its_weights(tmp_path):
    model = tiny.save_model(tmp_path / "model", "gemma3")
    store = capture(tmp_path, model, responses())
    moved = Path(model).rename(tmp_path / "moved")
    (moved / "model.safetensors").unlink()
    opponents = internal.open_opponents(store, "none", None, ModelSpec(name=str(moved)))
    assert opponents.by_role["untrained"].name.startswith("untrained gemma3_text")
    assert list(opponents.missing) == ["peer"]


@pytest.mark.parametrize("architecture", ["llama", "gemma3_text", "qwen3_moe", "jamba"])
def test_a_large_architecture_is_capped(architecture):
    full = transformers.AutoConfig.for_model(architecture)
    config = capped_config(full, vocabulary=0)
    assert config.model_type == architecture
    assert config.num_hidden_layers == 4
    assert 768 <= config.hidden_size <= 1024 < full.hidden_size
    kinds = [set(getattr(each, "layer_types", None) or ()) for each in (config, full)]
    assert kinds[0] == kinds[1]
    with torch.device("meta"):
        outline = transformers.AutoModelForCausalLM.from_config(config)
    assert sum(p.numel() for p in outline.model.layers.parameters()) < 2e8
