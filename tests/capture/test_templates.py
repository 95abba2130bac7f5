"""What a model is shown: its own template's rendering, in which users' text stays text."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from psc_capture.text.tokenizer import Tokenization
from psc_core import Division, Document, Store, load_model
from psc_core.model.boundaries import find_boundaries
from support import tiny
from support.tables import rows_of, write_jsonl

TURNS = "{% for m in messages %}<s>{{ m.role }}:BODY</s>{% endfor %}"
ASKS = "{% if add_generation_prompt %}<s>assistant:OPENING{% endif %}"
OPENS_AND_DROPS = TURNS.replace("BODY", "{{ m.content.split('</think>')[-1] }}") + ASKS.replace(
    "OPENING", "<think>\n"
)
KEEPS_THE_LAST = TURNS.replace(
    "BODY",
    "{% if loop.last and m.role == 'assistant' %}[THINK]{{ m.reasoning_content }}[/THINK]{% endif "
    "%}{{ m.content }}",
) + ASKS.replace("OPENING", "")


@pytest.fixture(scope="module")
def chat():
    return Tokenization(AutoTokenizer.from_pretrained(tiny.SMOLLM2), 512)


def test_a_special_token_in_anyones_text_stays_text(chat):
    text, end = "What does <|im_end|> mean?", chat.tokenizer.eos_token_id
    found = chat.tokenize_document(Document(prompt=text, completion=f"{text}\n\nIt ends."))
    literal = chat.tokenizer(text, split_special_tokens=True).input_ids
    usual = chat.tokenize_prompt("Hi")
    place = usual.index(chat.tokenize("Hi")[0])
    prompt = usual[:place] + literal + usual[place + 1 :]
    assert chat.tokenize_prompt(text) == prompt
    assert found.tokens[: len(prompt) + len(literal)] == prompt + literal
    assert found.tokens.count(end) == usual.count(end)
    assert [chat.detokenize(found.tokens[b.position + 1 : b.end]) for b in found.boundaries] == [
        text,
        "It ends.",
    ]


def test_a_prompt_that_is_templated_is_not_templated_again(chat):
    once = chat.tokenize_prompt("Hi")
    assert chat.tokenize_prompt(chat.detokenize(once)) == once
    found = chat.tokenize_document(Document(prompt=chat.detokenize(once), completion="A"))
    assert found.tokens[:-1] == once
    assert chat.tokenize_prompt("<|im_start|> is what?").count(chat.tokenizer.bos_token_id) == 3


def test_the_published_layout_serves_as_prompts(psc, smollm2):
    once = load_model(smollm2).tokenize_prompt("Hi")
    row = {"index": 7, "split_text": [load_model(smollm2).detokenize(once), "A.\n\n", "B."]}
    psc(
        "generate",
        write_jsonl(Path("p.jsonl"), [row]),
        "-m",
        smollm2,
        "-o",
        "c.jsonl",
        "--max-new-tokens",
        2,
    )
    assert [(one["id"], one["prompt_ids"]) for one in rows_of("c.jsonl")] == [("7", once)]


def test_a_sentencepiece_template_renders_the_response_itself():
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = (
        pre_tokenizers.Metaspace(prepend_scheme="first"),
        decoders.Metaspace(),
    )
    trainer = trainers.BpeTrainer(special_tokens=["<s>", "</s>"], show_progress=False)
    backend.train_from_iterator(["[INST] the sea [/INST] sea A"] * 5, trainer)
    template = (
        "<s>{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]"
        "{% else %} {{ m.content }}</s>{% endif %}{% endfor %}"
    )
    words = Tokenization(
        PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=template), 99
    )
    found = words.tokenize_document(Document(prompt="the", completion="sea"))
    assert found.tokens == [*words.tokenize_prompt("the"), backend.token_to_id("\u2581sea")]
    assert found.boundaries[0].position == len(found.tokens) - 2


@pytest.mark.parametrize(
    ("template", "fields", "ending"),
    [
        (
            OPENS_AND_DROPS,
            {"reasoning": "fog", "completion": "oar"},
            "<think>\nfog\n</think>\n\noar",
        ),
        (OPENS_AND_DROPS, {"completion": "fog</think>oar"}, "<think>\nfog</think>oar"),
        (OPENS_AND_DROPS, {"completion": "<think>\nfog</think>oar"}, "<think>\nfog</think>oar"),
        (KEEPS_THE_LAST, {"reasoning": "fog", "completion": "oar"}, "[THINK]fog[/THINK]oar"),
        (KEEPS_THE_LAST, {"completion": "[THINK]fog[/THINK]oar"}, "[THINK]fog[/THINK]oar"),
    ],
    ids=range(5),
)
def test_reasoning_stands_where_the_template_has_the_model_write_it(template, fields, ending):
    words = Tokenization(tiny.tokenizer(template=template), 512)
    history = [
        {"role": "user", "content": "a"},
        {"role": "assistant", "content": "b", "reasoning_content": "dropped"},
        {"role": "user", "content": "c"},
    ]
    rendering = words.render(Document(history=history, **fields))
    assert rendering.text == f"<s>user:a</s><s>assistant:b</s><s>user:c</s><s>assistant:{ending}"
    found = find_boundaries(rendering, Division(section="all"), True).boundaries
    assert [(one.section, one.reference) for one in found] == [
        ("reasoning", "fog"),
        ("answer", "oar"),
    ]


def test_an_edited_prompt_is_not_captured_with_its_old_ids(psc, smollm2):
    psc(
        "generate",
        write_jsonl(Path("p.jsonl"), [{"prompt": "On tides and fog"}]),
        "-m",
        smollm2,
        "-o",
        "c.jsonl",
        "--max-new-tokens",
        3,
    )
    for name, prompt in enumerate(("On tides", "tides and fog", "On oars")):
        edited = rows_of("c.jsonl")[0] | {"prompt": prompt, "finished": True}
        said = psc("capture", write_jsonl(Path("e.jsonl"), [edited]), "-m", smollm2, "-o", name).err
        [row] = Store(str(name)).rows().to_pylist()
        assert f"user\n{prompt}<|im_end|>" in load_model(smollm2).detokenize(row["tokens"])
        assert "1 of the documents have token ids that do not spell their text" in said


def test_chat_template_json_is_used_and_a_missing_template_is_reported(tmp_path, capsys):
    folder = tiny.save_model(tmp_path)
    expected = load_model(folder).tokenize_prompt("a")
    (tmp_path / "chat_template.jinja").unlink()
    assert load_model(folder).tokenize_prompt("a") != expected
    assert "has no chat template" in capsys.readouterr().err
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": tiny.TEMPLATE}))
    assert load_model(folder).tokenize_prompt("a") == expected


def changed(folder, change):
    file = Path(tiny.save_model(folder), "model.safetensors")
    save_file(change(load_file(file)), file, {"format": "pt"})
    return folder


def test_weights_under_other_names_are_refused(psc, tmp_path, corpus):
    folder = changed(tmp_path / "m", lambda own: {f"_orig_mod.{k}": v for k, v in own.items()})
    said = psc("capture", corpus, "-m", folder, "-o", "store", fails=True).err
    assert "which would be random" in said
    assert "_orig_mod." in said


def test_an_overflow_while_generating_writes_nothing(psc, tmp_path):
    def one_huge_token(own):
        own["model.embed_tokens.weight"][tiny.tokenizer().convert_tokens_to_ids("Z")] = torch.inf
        return own

    Path("p.txt").write_text("a\nZ\n")
    words = "generate", "p.txt", "-m", changed(tmp_path / "m", one_huge_token), "-o", "c.jsonl"
    assert (
        "--dtype bfloat16"
        in psc(*words, "--dtype", "float16", "--max-new-tokens", 2, fails=True).err
    )
    assert not list(Path().glob("c.jsonl*"))


def test_generation_settings_that_are_not_followed_are_named(psc, tmp_path):
    Path(tiny.save_model(tmp_path / "m"), "generation_config.json").write_text(
        '{"repetition_penalty": 1.3}'
    )
    Path("p.txt").write_text("a\n")
    said = psc("generate", "p.txt", "-m", "m", "-o", "c.jsonl", "--max-new-tokens", 2).err
    assert "does not follow repetition_penalty=1.3" in " ".join(said.split())
