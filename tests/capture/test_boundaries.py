import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from psc_capture.text.tokenizer import Tokenization
from psc_core import Document
from support import tiny

REAL = ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"]


@pytest.fixture(scope="module", params=[*tiny.BREAKS, *REAL])
def words(request):
    name = request.param
    return Tokenization(
        AutoTokenizer.from_pretrained(name) if name in REAL else tiny.tokenizer(name), 512
    )


def both_ways(words, completion, **settings):
    """The document as text, and as the ids that a model might have written."""
    ids = {
        "prompt_ids": words.tokenize_prompt("Hi\n\nthere"),
        "completion_ids": words.tokenize(completion),
    }
    documents = (
        Document(prompt="Hi\n\nthere", completion=completion, **settings, **more)
        for more in ({}, ids)
    )
    return map(words.tokenize_document, documents)


def check(words, completion, expected, **settings):
    for found in both_ways(words, completion, **settings):
        assert [boundary.reference for boundary in found.boundaries] == expected
        for boundary in found.boundaries:
            after = words.detokenize(found.tokens[boundary.position + 1 : boundary.end])
            assert after.strip() == boundary.reference
            assert words.detokenize(found.tokens[boundary.position + 1 :][:1]).strip()


@pytest.mark.parametrize(
    "completion",
    ["a.\n\nb", "a.\n\n\nb", "a.\n \nb", "a.\r\n\r\nb", "\n\na.\n\nb", "a.\n\nb\n\n", "a.\n\n   b"],
)
def test_every_kind_of_break_gives_one_boundary_a_paragraph(words, completion):
    check(words, completion, ["a.", "b"])


def test_a_character_split_over_tokens_stays_with_its_paragraph(words):
    check(
        words, "a \U0001f9ed\n\n\U0001f9ed \u6f6e\n\nb", ["a \U0001f9ed", "\U0001f9ed \u6f6e", "b"]
    )


@given(
    pieces=st.lists(
        st.sampled_from(
            ["\n", "\n\n", " ", "\r\n", "\t", ".", "**", "tide", "\u00e9", "\U0001f9ed"]
        )
    )
)
def test_any_text_has_its_paragraphs_found(words, pieces):
    text = "".join(pieces)
    check(words, text, [part.strip() for part in re.split(r"\n\s*\n", text) if part.strip()])


def test_the_prompts_end_is_the_first_boundary(words):
    for found in both_ways(words, "A tide"):
        assert found.tokens[: found.boundaries[0].position + 1] == words.tokenize_prompt(
            "Hi\n\nthere"
        )


def test_a_cut_paragraph_is_counted_and_is_no_example(words):
    check(words, "a.\n\nb", ["a."], finished=False)
    check(words, "a.\n\nb\n\n", ["a.", "b"], finished=False)
    assert [found.cut for found in both_ways(words, "a.\n\nb", finished=False)] == [1, 1]


def test_paragraphs_beyond_the_context_are_counted_and_are_no_examples(words):
    for found in both_ways(words, "a.\n\n" + "tide " * 600 + "\n\nb"):
        assert (len(found.boundaries), found.too_long, len(found.tokens)) == (1, 2, 512)


def test_reasoning_has_no_boundaries_by_default(words):
    check(words, "<think>\nx\n\ny\n</think>\n\na.\n\nb", ["a.", "b"])
    check(words, "<think>\nx\n\ny", [], finished=False)
    opened = Tokenization(tiny.tokenizer(template="{{ messages[0].content }}<think>"), 512)
    check(opened, "x\n\ny</think>\n\na.", ["a."])


def test_the_carrier_is_a_break_as_running_text_has_it(words):
    running = words.tokenize("a\n\nb")
    assert words.carrier() == [words.tokenizer.bos_token_id, *running[1:-1]]


@pytest.mark.parametrize(
    ("template", "bos", "count"), [(tiny.TEMPLATE, True, 1), (None, True, 1), (None, False, 0)]
)
def test_a_text_gets_at_most_one_start_token(template, bos, count):
    words = Tokenization(tiny.tokenizer(template=template, bos=bos), 512)
    assert words.tokenize_prompt("a").count(0) == count
    published = Document(prompt="<s>" * count + "user\n\n", completion="a", templated=True)
    assert words.tokenize_document(published).tokens.count(0) == count


def test_the_models_own_ids_are_kept_and_another_tokenisers_are_not(words):
    spelt = [token for letter in "tide" for token in words.tokenize(letter)]
    given = words.tokenize_prompt("a")
    document = Document(prompt="a", completion="tide", prompt_ids=given, completion_ids=spelt)
    assert words.tokenize_document(document).tokens == given + spelt
    foreign = document.model_copy(update={"completion_ids": [7, 8]})
    assert words.tokenize_document(foreign) == words.tokenize_document(
        Document(prompt="a", completion="tide")
    )


def test_a_template_that_prints_the_date_is_the_same_every_day():
    template = "{{ strftime_now('%Y') }} {{ messages[0].content }}"
    words = Tokenization(tiny.tokenizer(template=template), 512)
    assert words.detokenize(words.tokenize_prompt("a")) == "2024 a"
