"""Which markers in a response are real, and which it only mentions."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from psc_core import Division
from psc_core.internal import Draft
from psc_core.kit import Markers, find_sections

MARKERS = Markers(ends=("<|im_end|>",))


def sections(text, opened=False):
    spans = find_sections(text, 0, MARKERS, opened)
    texts = [(span.name, text[span.start : span.end].strip()) for span in spans]
    return [(name, body) for name, body in texts if body]


MENTIONS = [
    "Split at `</think>` once.",
    "Split at ``</think>`` once.",
    'Call text.split("</think>")[-1] on it.',
    "Call text.split('</think>') on it.",
    'It looks like "<think>steps</think>answer" there.',
    "Tags:\n- <think>\n- </think>\nFine.",
    "| tag | use |\n| </think> | ends |",
    "Es ist \u201e</think>\u201c hier.",
    "\u6807\u7b7e\uff08</think>\uff09\u3002",
    "Use r'<think>(.*?)</think>' on it.",
    "Code:\n    x = 1  # </think>\nFine.",
    "First:\n\u0422\u0435\u0433 </think> \u0437\u0430\u043a\u0440\u044b\u0442.",
    "Write **</think>** last.",
    "It looks like <think>...</think> there.",
    "It ends with \u201c</think>\u201d as a rule.",
    "The pattern `<think>.*?</think>` finds it.",
    "First:\nThe tag </think> ends it.",
    "First:\nThe closing tag is </think>. It is short.",
    "First:\nIt has two tags (</think> is one).",
    "Write it so:\n```xml\n<think>\nsteps\n</think>\n```\nThen go on.",
    "Write it so:\n~~~\n</think>\n~~~\nThen go on.",
    "Write it so:\n```python\nend = x.find(\n</think>\n)\n```",
]


@pytest.mark.parametrize("mention", MENTIONS)
def test_a_mentioned_marker_is_text_in_every_section(mention):
    assert sections(mention) == [("answer", mention)]
    assert sections(f"<think>\n{mention}") == [("reasoning", mention)]
    both = [("reasoning", mention), ("answer", mention)]
    assert sections(f"<think>\n{mention}\n</think>\n\n{mention}") == both
    assert sections(f"{mention}\n</think>\n\n{mention}", opened=True) == both


@pytest.mark.parametrize(
    ("reasoning", "closing", "answer"),
    [
        ("Seven divides it.", "</think>", "No."),
        ("Seven divides it.", " </think> ", "no, it is not"),
        ("so it is 42", " </think> ", "42"),
        ("so it is 42", "</think>", "it is 42"),
        ('I say "yes"', "</think>", '"Yes" it is.'),
        ("Use `x`", "</think>", "Use `x` here."),
        ("It's the dogs' bone.", "</think>", "It's theirs."),
        ("```python\nx = 1\n```", "</think>", "Use `x`."),
        ("```python\nx = 1", "\n</think>\n", "Done."),
        ("```python\nx = 1", "\n</think>\n", "```python\nx = 2\n```"),
        ("\u7528</think>\u6807\u7b7e\u3002", "\n</think>\n", "\u597d\u3002"),
        ("So (x^2)' = 2x.", "</think>", "We get (x^2)' = 2x."),
        ("Er sagt \u201eja\u201c", "</think>", "Ja."),
        ("It is 6 *", "</think>", "Six."),
        ("Use `a` or `b`. " * 40 + "Done.", "</think>", "Use `a`."),
        ("Then:\n</think> closes it.", "\n</think>\n", "Fine."),
        ("I avoid <think> tags.", "</think>", "Fine."),
        ("I end with </think>\nand go on.", "\n</think>\n", "Fine."),
    ],
)
@pytest.mark.parametrize("opening", ["<think>", "<think>\n", ""])
def test_a_real_closing_marker_may_stand_anywhere(opening, reasoning, closing, answer):
    text = opening + reasoning + closing + answer
    assert sections(text) == [("reasoning", reasoning), ("answer", answer)]


@pytest.mark.parametrize(
    "answer",
    [
        "There are two.\n<think> opens it, and\n</think> closes it.",
        "It ends with </think>",
        "Write:\n\n    <think>\n    steps\n    </think>\n\nThen answer.",
    ],
)
def test_an_answer_about_markers_has_no_reasoning(answer):
    assert sections(answer) == [("answer", answer)]


def test_end_tokens_belong_to_no_section():
    assert sections("A <|im_end|> b.<|im_end|>\n<|im_end|>") == [("answer", "A <|im_end|> b.")]


@pytest.mark.parametrize(
    "mention", ["Split at `</think>` once.", "The tag </think> ends it.", "```\n</think>\nx\n```"]
)
def test_a_mentioned_marker_does_not_end_reasoning_that_is_being_written(mention):
    text = f"{mention}\n\nGo on.\n</think>\n\nDone."
    draft = Draft("<think>\n", Division(section="answer"), MARKERS)
    for length in range(text.index("Done") + 1):
        assert not list(draft.pieces(text[:length], range(1, length + 1)))


@given(st.lists(st.sampled_from(["<think>", "</think>", "\n", "```", "`", '"', " ", "a", "."])))
def test_sections_lose_nothing_but_markers(pieces):
    text = "".join(pieces)
    position = 0
    for section in find_sections(text, 0, MARKERS):
        assert text[position : section.start].strip() in ("", "<think>", "</think>")
        position = section.end
    assert position == len(text)
