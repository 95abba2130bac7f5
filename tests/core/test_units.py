"""Units and sections, on bare text."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from psc_core import Division, PscError
from psc_core.kit import Markers, find_sections


def units(text, unit, section="all", opening=""):
    whole = opening + text
    ends = [one.end() for one in re.finditer(r"\s?\S{1,3}|\s", whole)]
    found = Division(unit, section).pieces(
        whole, ends, find_sections(whole, len(opening), Markers())
    )
    return [whole[one.start : one.end] for one in found]


@pytest.mark.parametrize(
    "sentences",
    [
        ["Pi is about 3.14, e.g. in school.", "Is it?", "Yes!"],
        ["Take a metal, e.g. Iron or zinc.", "Then heat it."],
        ["Dr. Smith said so.", "Wait, let me check."],
        ["So $x = 3. Y$ holds.", "It costs $5.", "Then it costs $6."],
        [r"We get \(a. B = 2\) here.", "Next we divide."],
        ["We know that 5! = 120 ways exist.", "Good."],
        ["Call `a. B()` and os.path.join now.", "Then open README.Md there."],
        ["It's five.", "Let's see.", "Don't stop.", "That's all."],
    ],
)
def test_the_sentences_of_a_reasoning_trace_are_kept_whole(sentences):
    assert units(" ".join(sentences), "sentence") == sentences


@pytest.mark.parametrize(
    "lines",
    [
        [
            "Steps:",
            "1. Add the two.",
            "2. **Halve** it.",
            "10. Stop.",
            "- a bullet",
            "### 3. Title",
        ],
        ["So:", "$$\nx = 1. Y = 2.\n$$", "Done."],
        ["So:", "\\[\nx = 1.\nY = 2.\n\\]", "\\begin{align}\na. B\n\\end{align}", "Done."],
        ["Run this.", "```python\nx = 1.  # One. Two $\n\ny = 2\n```", "It costs $3."],
    ],
)
def test_lists_formulas_and_code_are_whole(lines):
    assert units("\n".join(lines), "sentence") == lines


def test_chinese_sentences_need_no_spaces():
    sentences = ["今天天气很好。", "圆周率是3.14吗\uff1f", "是的\uff01"]
    assert units("".join(sentences), "sentence") == sentences


@pytest.mark.parametrize(
    "code", ["```py\na\n\nb\n```", "~~~\na\n\n```\n\n~~~", "1. ````\n   a\n\n   ```\n\n   ````"]
)
def test_a_blank_line_in_fenced_code_is_no_break(code):
    assert units(f"One.\n\n{code}\n\nTwo ```x``` too.\n\nThree.", "paragraph") == [
        "One.",
        code,
        "Two ```x``` too.",
        "Three.",
    ]


@pytest.mark.parametrize("unit", ["paragraph", "line", "sentence", "turn", "tokens:1", "tokens:3"])
@given(
    st.lists(
        st.sampled_from(["\n", "\n\n", " ", ". ", "A", "b", "1.", "$", "```", "。", '"', "\r\n"])
    )
)
def test_the_units_of_a_section_cover_its_text_once(unit, pieces):
    text = "".join(pieces)
    found = units(f"<think>{text}\n</think>\nAn answer.", unit, "reasoning")
    assert "".join("".join(found).split()) == "".join(text.split())
    assert all(one.strip() for one in found)


@pytest.mark.parametrize(
    ("opening", "text", "reasoning", "answer"),
    [
        ("", "<think>\nx\n</think>\n\ny", ["x"], ["y"]),
        ("", "<think>\nx", ["x"], []),
        ("<think>\n", "x</think>y", ["x"], ["y"]),
        ("<think>\n\n</think>\n", "y", [], ["y"]),
        ("", "x\n</think>\ny", ["x"], ["y"]),
        ("", "<think>x</think>y\n<think>z</think>w", ["x", "z"], ["y", "w"]),
        ("", "Write <think> and </think> in it", [], ["Write <think> and </think> in it"]),
    ],
)
def test_reasoning_and_answer_are_told_apart_by_their_markers(opening, text, reasoning, answer):
    assert [units(text, "turn", one, opening) for one in ("reasoning", "answer")] == [
        reasoning,
        answer,
    ]


@pytest.mark.parametrize(
    ("unit", "message"),
    [
        ("sentense", "Did you mean 'sentence'"),
        ("tokens", "tokens:COUNT"),
        ("tokens:0", "greater than 0"),
        ("line:2", "nothing after"),
    ],
)
def test_an_unknown_or_misspelt_unit_gets_an_error_that_says_how_to_write_it(unit, message):
    with pytest.raises(PscError, match=message):
        units("a", unit)
