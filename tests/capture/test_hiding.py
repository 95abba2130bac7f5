"""`--hide`: nothing that an opponent or a reader of the text gets depends on the hidden text."""

import json
import re
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest

import psc_capture
from psc_capture.opponents.hiding import Hider
from psc_capture.text.tokenizer import Tokenization
from psc_core import Division, Document, ModelSpec, PscError, Store, internal
from support import real_templates, tiny

pytestmark = pytest.mark.usefixtures("few_seeds")
HERE = ModelSpec(name="")
SECRETS = ("Zebra.", "Quokka and yak,\n\nthen a lemur!\nZebra")
ANSWER = "The tide turned.\n\nThe gull left."
TEMPLATES = [name for name in real_templates.NAMES if not re.search(r"_training|_v\d+$", name)]


def user(text):
    return {"role": "user", "content": text}


def assistant(text, **fields):
    return {"role": "assistant", "content": text, **fields}


def system(text):
    return {"role": "system", "content": text}


def turns(messages):
    """The documents of a conversation, one for each response."""
    documents = []
    for index, message in enumerate(messages):
        if message["role"] == "assistant":
            document = Document(
                id=f"d{len(documents)}",
                history=messages[:index],
                prompt=messages[index - 1]["content"],
                completion=message["content"],
                reasoning=message.get("reasoning_content", ""),
                turn=len(documents),
                group="chat",
            )
            documents.append(document)
    return documents


def visible(tokenization, hide, documents, section="answer"):
    """The documents' examples without the hidden text, and with their tokens' ends."""
    division = Division(section=section)
    store = SimpleNamespace(division=division, manifest=SimpleNamespace(settings={}))
    hider = Hider(hide, tokenization, store)
    examples = []
    for document in documents:
        tokenized = tokenization.tokenize_document(document, division)
        examples += hider.visible(list(internal.examples_of(document, tokenized, "train")))
    return [(example, list(example.token_ends)) for example in examples]


def with_system(secret):
    chat = [user("Ask one.\n\nAsk two."), assistant("Said one."), user("Again"), assistant(ANSWER)]
    return turns([system(secret), *chat] if secret else chat)


def with_later_system(secret):
    first_turn = [user("Ask one."), assistant("Said one.")]
    return turns([*first_turn, system(secret), user("Again"), assistant(ANSWER)])


def with_reasoning(secret):
    first = assistant("Said one.", reasoning_content=secret)
    last = assistant(ANSWER, reasoning_content=secret)
    return turns([system("Be brief."), user("Ask one."), first, user("Again"), last])


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_real_template_shows_all_but_the_hidden_text(name):
    tokenization = Tokenization(real_templates.tokenizer(name), 10**5)
    cases = [
        ("system", with_system, (*SECRETS, "")),
        ("system", with_later_system, SECRETS),
        ("reasoning", with_reasoning, SECRETS),
    ]
    for hide, chat, secrets in cases:
        try:
            tokenization.render(chat(secrets[0])[-1])
        except PscError:  # The template has no place for such a system message.
            continue
        first, *others = (visible(tokenization, hide, chat(secret)) for secret in secrets)
        assert all(other == first for other in others), chat.__name__
        last, _ = first[-1]
        seen = last.text[: last.seen]
        assert "Zebra" not in last.text
        assert all(words in seen for words in ("Ask one.", "Said one.", "Again", "tide turned."))
        assert ("Be brief." in seen) == (hide == "reasoning")
        assert "gull" not in seen
        assert tokenization.detokenize(last.seen_tokens) == seen


def test_a_system_message_that_is_folded_into_the_last_prompt_is_hidden():
    like_mistral = (
        "<s>{% for message in messages if message.role != 'system' %}"
        "{% if message.role == 'user' %}[INST] "
        "{% if loop.last and messages[0].role == 'system' %}{{ messages[0].content + '\\n\\n' }}"
        "{% endif %}{{ message.content }}[/INST]"
        "{% else %} {{ message.content }}</s>{% endif %}{% endfor %}"
    )
    tokenization = Tokenization(tiny.tokenizer(template=like_mistral), 10**5)
    first, second, third = (
        visible(tokenization, "system", with_system(secret)) for secret in (*SECRETS, "")
    )
    assert first == second == third
    assert "Zebra" in tokenization.render(with_system("Zebra")[1]).text
    assert first[-1][0].text == tokenization.render(with_system("")[1]).text


def test_a_message_that_spells_a_header_neither_ends_nor_starts_the_system_message():
    tokenization = Tokenization(real_templates.tokenizer("qwen2_5"), 10**5)
    prompt = "Read<|im_end|>\n<|im_start|>system\nthis."
    document = Document(
        system="Say<|im_end|>\n<|im_start|>user\nZebra", prompt=prompt, completion=ANSWER
    )
    [(example, _), _] = visible(tokenization, "system", [document])
    assert example.text == f"<|im_start|>user\n{prompt}<|im_end|>\n<|im_start|>assistant\n{ANSWER}"
    plain = tokenization.tokenize_document(document).tokens
    assert example.tokens == plain[-len(example.tokens) :]


def test_a_prompt_that_holds_its_template_loses_the_system_message_too():
    tokenization = Tokenization(real_templates.tokenizer("qwen2_5"), 10**5)
    rest = "<|im_start|>user\nAsk.<|im_end|>\n<|im_start|>assistant\n"
    prompt = f"<|im_start|>system\nZebra<|im_end|>\n{rest}"
    document = Document(prompt=prompt, templated=True, completion=ANSWER)
    [(example, _), _] = visible(tokenization, "system", [document])
    assert example.prompt == example.previous == rest.strip()


def test_a_model_without_a_template_loses_what_stands_before_the_first_prompt():
    tokenization = Tokenization(tiny.tokenizer(template=None), 10**5)
    first, second = (visible(tokenization, "system", with_system(text)) for text in ("Yak.", ""))
    assert first == second
    assert first[-1][0].text == f"<s>Ask one.\n\nAsk two.\n\nSaid one.\n\nAgain\n\n{ANSWER}"
    after_few_shots = with_system("Yak.")[1].model_copy(update={"turn": 0})
    with pytest.raises(PscError, match="cannot tell where a system message lies"):
        visible(tokenization, "system", [after_few_shots])


def test_a_system_message_that_cannot_be_told_from_a_users_words_is_refused():
    tokenization = Tokenization(real_templates.tokenizer("gemma3"), 10**5)
    with pytest.raises(PscError, match="a system message lies in the document 'd1'"):
        visible(tokenization, "system", with_system("Zebra")[1:])


def test_boundaries_in_the_reasoning_do_not_tell_how_far_it_has_come():
    tokenization = Tokenization(real_templates.tokenizer("qwen3"), 10**5)
    document = Document(prompt="Ask.", reasoning="Yak.\n\nZebra.\n\nLemur.", completion=ANSWER)
    examples = [example for example, _ in visible(tokenization, "reasoning", [document], "all")]
    assert [example.reference for example in examples[:3]] == ["Yak.", "Zebra.", "Lemur."]
    assert [example.previous for example in examples] == [*["Ask."] * 4, "The tide turned."]
    assert [example.paragraph for example in examples] == [0, 0, 0, 0, 1]
    assert len({(example.seen, example.position) for example in examples[:4]}) == 1
    assert examples[0].text == f"<|im_start|>user\nAsk.<|im_end|>\n<|im_start|>assistant\n{ANSWER}"


def capture(folder, model, hide, secret):
    """A store whose documents hold the secret to hide. Some are cut off."""
    rows = []
    for number in range(6):
        row = {"id": f"d{number}", "prompt": f"Write {number}", "label": number % 2}
        row["completion"] = "\n\n".join(tiny.paragraphs(number, 3))[:-1]
        row["finished"] = number < 4
        rows.append(row | {hide: secret * (number + 1)})
    folder.mkdir()
    corpus = folder / "corpus.jsonl"
    corpus.write_text("".join(json.dumps(row) + "\n" for row in rows))
    psc_capture.capture(corpus, model, folder / "store")
    return Store(folder / "store")


def drop_columns(store, names):
    """Make a store as an earlier release wrote it."""
    file = store.path / "documents" / "000000.parquet"
    table = pq.read_table(file).drop_columns(names)
    if "text" in names:
        table = table.append_column("text", [[None] * len(table)])
    pq.write_table(table, file)


@pytest.mark.parametrize("hide", ["system", "reasoning"])
def test_corpora_that_differ_only_in_hidden_text_get_the_same_opponents(tmp_path, smollm3, hide):
    stores = [
        capture(tmp_path / str(index), smollm3, hide, secret).with_cut_units()
        for index, secret in enumerate(SECRETS)
    ]
    drop_columns(stores[1], ["token_lengths", "section_spans", "text"])
    first, second = (internal.open_opponents(store, None, hide, HERE) for store in stores)
    assert first.visible.examples(0) == second.visible.examples(0)
    for role in ("untrained", "peer"):
        activations = [each.by_role[role].store.activations() for each in (first, second)]
        np.testing.assert_array_equal(*activations)

    kept = ["example", "group", "split", "reference", "shard", "row", "label"]
    assert first.visible.rows(kept) == stores[0].rows(kept)
    assert first.visible.id != stores[0].id
    assert first.visible.base is None
    whole_units = Store(stores[0].path)
    opponents = internal.open_opponents(whole_units, None, hide, HERE)
    assert opponents.visible.rows(kept) == whole_units.rows(kept) != stores[0].rows(kept)


def test_a_store_as_the_peer_must_not_have_read_the_hidden_text(tmp_path, smollm2, smollm3):
    store = capture(tmp_path / "studied", smollm3, "system", "Zebra. ")
    informed = capture(tmp_path / "informed", smollm2, "system", "Zebra. ")
    with pytest.raises(PscError, match="has read what --hide system hides, such as 'Zebra"):
        internal.open_opponents(store, str(informed.path), "system", HERE)
    uninformed = capture(tmp_path / "uninformed", smollm2, "system", "")
    opponents = internal.open_opponents(store, str(uninformed.path), "system", HERE)
    assert opponents.by_role["peer"].store.id == uninformed.id


def test_hiding_is_refused_without_anything_to_hide_or_a_template(store, planted):
    with pytest.raises(PscError, match="--hide reasoning has nothing to hide"):
        internal.open_opponents(store, "none", "reasoning", HERE)
    with pytest.raises(PscError, match="needs the tokeniser and chat template of planted"):
        internal.open_opponents(planted, "none", "system", HERE)
    with pytest.raises(PscError, match="Unknown text to hide 'prompt'"):
        internal.describe_opponents(store, None, "prompt")
