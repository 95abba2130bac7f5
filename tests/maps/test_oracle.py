"""`psc fit`, the oracle, and the contract of published oracles."""

import re
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers

import psc_capture
from psc_core import (
    PscError,
    Request,
    Store,
    Transplant,
    check_decoder,
    decode,
    fit_decoder,
    load_model,
    plugins,
    read_predictions,
)
from psc_core.decoding.guesses import decoder_recipe
from psc_core.store.checkpoints import DecoderHeader, read_checkpoint_header
from psc_eval import query
from support import tiny
from support.manual import blocks

SMALL = {"epochs": 2, "rank": 2, "tokens": 8, "learning_rate": 0.01}
SHORT = {"drafts": 2, "max_new_tokens": 5}


@pytest.fixture(scope="module")
def neighbour():
    [source] = [block for block in blocks("docs/plugins.md", "python") if "TrainedDecoder" in block]
    exec(source, vars(module := type(np)("neighbour")))
    plugins().add("tutorial", module)
    return module.Neighbour


def test_the_tutorials_decoder_learns_from_all_but_the_test_split(psc, neighbour, store):
    check_decoder("neighbour")
    psc("fit", store, "-d", "neighbour", "-o", "n.safetensors")
    flags = "-d", "neighbour", "-O", "checkpoint=n.safetensors", "--split", "all", "-o", "n.jsonl"
    assert "That leak flatters it" in psc("decode", store, *flags).err
    right = {one.example for one in read_predictions("n.jsonl") if one.text == one.reference}
    assert right == set(store.rows(["example"], split="train")["example"].to_pylist())
    changed = "-d", "neighbour", "-O", "memory=5", "-o", "n.safetensors"
    assert "memory was 1000, now 5" in psc("fit", store, *changed, fails=True).err


def test_a_checkpoint_of_another_model_unit_or_decoder_is_refused(
    psc, neighbour, store, corpus, llama
):
    psc("fit", store, "-d", "neighbour", "-o", "n.safetensors")
    psc("capture", corpus, "-m", tiny.save_model(Path("m"), seed=1), "-o", "model")
    psc("capture", corpus, "-m", llama, "-o", "unit", "--unit", "turn")
    psc("capture", corpus, "-m", llama, "-o", "sites", "--layers", "0")
    for source, decoder, message in (
        ("model", "neighbour", "mean nothing to another"),
        ("unit", "neighbour", "for the unit paragraph, and not for turn"),
        ("sites", "neighbour", "the store does not hold"),
        (store, "oracle", "for the decoder neighbour"),
    ):
        flags = "-d", decoder, "-O", "checkpoint=n.safetensors", "-o", "p.jsonl"
        assert message in psc("decode", source, *flags, fails=True).err
    assert "Run `psc fit`" in psc("decode", store, "-d", "oracle", "-o", "p.jsonl", fails=True).err
    assert (
        "nothing to learn"
        in psc("fit", store, "-d", "blank", "-o", "b.safetensors", fails=True).err
    )


@pytest.mark.parametrize("fault", ["a second time", "if it resumes"])
def test_the_conformance_check_finds_a_fit_that_cannot_be_repeated_or_resumed(
    neighbour, monkeypatch, fault
):
    sound = neighbour.fit

    def fit(self, lessons):
        own = (
            np.random.default_rng().random(1)
            if "time" in fault
            else np.array([len(lessons.progress.tensors)])
        )
        lessons.progress.history.append({"best": np.inf})
        lessons.progress.save({"own": own})
        return sound(self, lessons) | {"own": own}

    monkeypatch.setattr(neighbour, "fit", fit)
    with pytest.raises(PscError, match=fault):
        check_decoder("neighbour")


def test_the_adapters_loss_and_gradient_agree_with_peft(llama):
    model, generator = load_model(llama).with_adapter(2), np.random.default_rng(0)
    weights = {
        k: generator.normal(0, 0.2, w.shape).astype("f") for k, w in model.adapter_weights().items()
    }
    model.set_adapter(weights)
    embedding = Transplant(model.streams([[5]], [[0]], ["embed"])[0], 0, ["embed"])
    loss, _ = model.loss_gradient([Request([5, 6, 7, 8], transplants=[embedding], written=2)])

    config = peft.LoraConfig(r=2, lora_alpha=2, target_modules="all-linear")
    reference = peft.get_peft_model(tiny.plain(llama)[0], config)
    peft.set_peft_model_state_dict(reference, {k: torch.tensor(w) for k, w in weights.items()})
    expected = (
        2 * reference(torch.tensor([[5, 6, 7, 8]]), labels=torch.tensor([[-100, -100, 7, 8]])).loss
    )
    expected.backward()
    assert loss == pytest.approx(expected.item(), abs=1e-4)
    gradients, parameters = model.adapter_gradient(), dict(reference.named_parameters())
    assert len(gradients) == 3 * 7 * 2
    for name, own in gradients.items():
        np.testing.assert_allclose(
            own, parameters[name.replace(".weight", ".default.weight")].grad, atol=1e-4
        )


@pytest.mark.parametrize("inputs", ["activations", "context"])
def test_the_oracle_and_its_control_pass_the_decoder_conformance_check(store, inputs):
    assert len(check_decoder("oracle", SMALL | SHORT | {"inputs": inputs}, store=store)) == 4


def test_the_adapter_lowers_the_loss_further_than_the_soft_prompt_alone(store, tmp_path):
    def losses(rank):
        path = fit_decoder(
            store,
            "oracle",
            tmp_path / f"{rank}.safetensors",
            options=SMALL | {"rank": rank, "drafts": 1},
        )
        return [
            row["validation_loss"] for row in read_checkpoint_header(path, DecoderHeader).history
        ]

    (first, last), alone = losses(2), losses(0)
    assert last < min(first, *alone)
    trained = {"checkpoint": tmp_path / "0.safetensors"}
    assert decoder_recipe("oracle", trained).options["drafts"] == 1
    assert decoder_recipe("oracle", trained | {"drafts": 6}).options["drafts"] == 6
    for key, value in {"encoder": "other", "inputs": "context"}.items():
        with pytest.raises(PscError, match=f"was trained with {key}="):
            decode(store, "oracle", tmp_path / "p.jsonl", options=trained | {key: value})


@pytest.mark.parametrize("hints", [0, 1])
def test_a_strong_bias_decides_the_first_word_only_if_there_is_a_hint(store, tmp_path, hints):
    checkpoint = tmp_path / "oracle.safetensors"
    fit = {"rank": 0, "tokens": 2, "hints": hints, "drafts": 1, "max_new_tokens": 1}
    fit_decoder(store, "oracle", checkpoint, options=fit)

    def guesses(seed):
        options = {"checkpoint": checkpoint, "bias": 1000}
        decode(store, "oracle", tmp_path / f"{seed}.jsonl", options=options, seed=seed)
        return [prediction.text for prediction in read_predictions(tmp_path / f"{seed}.jsonl")]

    assert (guesses(seed=0) == guesses(seed=1)) == bool(hints)


def test_the_study_in_the_manual_trains_an_oracle_its_control_and_its_curve(psc, llama, corpus):
    [study] = blocks("docs/oracle.md", "toml")
    study = study.partition("oracle-shuffled")[0]
    study = re.sub(r"each\.limit = \[.*\]", "each.limit = [20]", study)
    small = "maps = {}\ndecode.limit = 3\nsampling.max_new_tokens = 3\neval.scorers = ['bleu']\n"
    Path("s.toml").write_text("contest = false\n" + small + study)
    run = "run", "s.toml", "-m", llama, "--corpus", corpus
    assert re.search(r"\noracle-peer +another model's activations", psc(*run).out)
    db = "runs/s/results.duckdb"
    findings = query(db, "SELECT method, control FROM findings WHERE question = 'beyond_peer'")
    assert findings.to_numpy().tolist() == [["oracle", "oracle-peer"]]
    curve = query(db, "FROM training_curve ORDER BY training_examples")
    assert list(curve["decoder"]) == ["oracle-from-20", "oracle"]
    plan = psc(*run, "--dry-run").out
    assert "to do" not in plan
    assert plan.count("unknown  psc fit") == 3

    Path("s.toml").write_text("against = 'none'\n" + small + study)
    assert "--peer" not in psc(*run, "--dry-run").out


def test_a_published_oracle_answers_as_it_does_with_plain_hooks(smollm3, corpus, llama, tmp_path):
    tiny.save_adapter(adapter := tmp_path / "adapter", smollm3)
    psc_capture.capture(corpus, smollm3, tmp_path / "store", layers="2")
    store, words = Store(tmp_path / "store"), transformers.AutoTokenizer.from_pretrained(smollm3)
    options = {
        "checkpoint": adapter,
        "question": "Why?",
        "layer": 2,
        "temperature": 0,
        "max_new_tokens": 6,
    }
    decode(store, "oracle", tmp_path / "p.jsonl", options=options, limit=4)

    chat = [{"role": "user", "content": "Layer: 2\n ? \nWhy?"}]
    text = words.apply_chat_template(
        chat, add_generation_prompt=True, enable_thinking=False, tokenize=False
    )
    text = re.sub("Today Date: .*", "Today Date: 26 July 2024", text)  # psc fixes the date.
    inputs = words(text, add_special_tokens=False, return_tensors="pt")
    place = inputs["input_ids"][0].tolist().index(*words.encode(" ?"))
    base, layers = tiny.plain(smollm3)
    model, rows = (
        peft.PeftModel.from_pretrained(base, adapter),
        store.rows().to_pandas().set_index("example"),
    )
    for guess in read_predictions(tmp_path / "p.jsonl"):
        row, kept = rows.loc[guess.example], []
        with (
            model.disable_adapter(),
            layers[2].register_forward_hook(lambda *given, kept=kept: kept.append(given[2])),
        ):
            model(torch.tensor(row["tokens"][None, : row["position"] + 1]).long())

        def inject(block, given, output, vector=kept[0][0, -1]):
            if output.shape[1] > 1:
                output[0, place] += output[0, place].norm() * vector / vector.norm()

        with layers[1].register_forward_hook(inject):
            written = model.generate(**inputs, max_new_tokens=6, do_sample=False)
        assert guess.text == words.decode(written[0, -6:]).strip()

    tiny.save_adapter(tmp_path / "other", llama)
    with pytest.raises(PscError, match="mean nothing to another"):
        decode(store, "oracle", tmp_path / "q.jsonl", options={"checkpoint": tmp_path / "other"})
