"""Where the sentences of mathematical prose end. A bar stands for the space between two."""

import pytest

from psc_core import Division
from psc_core.kit import Section


def sentences(text):
    pieces = Division("sentence").pieces(text, [], [Section("answer", 0, len(text))])
    return [text[piece.start : piece.end] for piece in pieces]


def assert_ends_at_bars(marked):
    assert sentences(marked.replace("|", " ")) == marked.split("|")


@pytest.mark.parametrize(
    "marked",
    [
        "Name the depth d.|Volume is 3d.|Isolate d.|Then stop.",
        "Solve for x.|2x = 10 holds.|Take y.|$y = 5$ holds.|Take n.|n is even.",
        "The ratio is a/b.|Invert it.|The angle is \u03b8.|Cosines follow.",
        "The answer is C.|Paris is wrong.|The force is F.|Newton says so.",
        "It goes from P to Q.|Distance is 5.|It passes through A.|Segment AB is short.",
        "It is 5 m.|Width is 3 mm.|Take the min.|Done.|It is on DC.|Triangles agree.",
        "Wait, no.|Wait, that is ok.|Hmm\u2026|Let me see.",
        "R\u00e9sous pour x.|Ensuite, on divise.",
    ],
)
def test_a_symbol_or_a_short_word_ends_a_sentence(marked):
    assert_ends_at_bars(marked)


@pytest.mark.parametrize(
    "marked",
    [
        "J. K. Rowling met John F. Kennedy and J.-P. Serre.|Fine.",
        "It is by A. Einstein and N. Bohr.|That x = 1 was shown by L. Euler.",
        "E. coli grows.|Roe v. Wade is on p. 4, by Eq. 2.|Es ist z. B. Obst.",
        "\u0410. \u0421. \u041f\u0443\u0448\u043a\u0438\u043d.|Fine.",
        "Take 1, 2, ... N in turn.|It is approx. 5 in all.",
        "Do this: 1. Add them.|2. Halve it.|The rest is 1.|Done.",
        "It is at 3 p.m. Eastern or 9 a.m. Monday.|We leave at 5 p.m.|Bring food.",
        "The U.S. First Army is in the U.S.|First, it trains.",
        "Pick one: a. Paris b. Rome c. Oslo",
    ],
)
def test_initials_abbreviations_and_item_numbers_end_no_sentence(marked):
    assert_ends_at_bars(marked)


@pytest.mark.parametrize(
    "marked",
    [
        "**Mind the sign.**|It is negative.|_Is it?_|***Yes!***|~~No.~~|Done.",
        r"So $x = 5.$|Then \( y = 2. \)|Then \[z = 1.\]|Then $\boxed{5.}$|Then $ w = 1. $|Done.",
        r"What is $x?$|It is **$1.$**|So \begin{align*} x &= 5. \end{align*}|Done.",
        "(It holds.)|Then go.|It is known.[1]|Then stop.",
        "**Step 1.** Add them.|**Dr.** Smith agrees.|**Why?** she asks.",
        r"There are $n!$ Latin squares.|Take $1, 2, ...$ As given.|So $\{ a \right.$ Is open.",
        'He said "Solve for x. Then stop." and left.|Fine.',
        'It is 5" wide.|It is 6" tall.|Take (0, 1].|Then take [1, 2).|Done.',
        "It costs $5.|She pays 2*5=$<<2*5=10>>10.|It costs $ 5.|So 2 * 5 = $ 10.|Done.",
    ],
)
def test_a_stop_inside_markup_ends_the_sentence_after_the_markup(marked):
    assert_ends_at_bars(marked)


@pytest.mark.parametrize(
    "marked",
    [
        "Let a < b.|Then c > d.|It is f(x, y).|So F(x, y) - g(x + y) = 0.|Done.",
        "Choose 3 trees.|There are C(6, 3) = C(5, 2) + C(5, 3) ways.|Done.",
        "So n * (n - 1) * ... * 1 and (1 + x + ... + 1) agree.|Here '!' is a factorial.",
        "It holds (see above. It is easy) for all x.|Done.",
    ],
)
def test_the_brackets_and_dots_of_a_bare_formula_neither_make_nor_hide_an_end(marked):
    assert_ends_at_bars(marked)


def test_a_chinese_stop_inside_bold_ends_the_sentence_after_it():
    parts = ["**\u5148\u770b\u5355\u4f4d\u3002**", "\u662f\u7c73\u3002", "**\u597d**"]
    assert sentences("".join(parts)) == parts


@pytest.mark.parametrize(
    "marked",
    [
        "There are 52! decks, n! rows and (n-1)! cycles.|That is huge!|5! is 120.",
        r"Take 5! * 3! - 4! \cdot 2 and 7!! too.|It is 720!|Good.",
        "So **6!** orders and k! (k factorial) rows exist.|It is 5!|(That is a lot.)",
    ],
)
def test_a_factorial_ends_a_sentence_only_before_another(marked):
    assert_ends_at_bars(marked)


def test_text_that_is_being_written_is_cut_only_where_the_whole_text_is():
    text = "Ask J. Soto for w. Then take 6! rows. **Mind this.** So $x = 1.$ It is B. Let us stop."
    whole = sentences(text)
    assert len(whole) == 6
    for end in range(text.index("Soto") + 5, len(text)):
        ended = sentences(text[:end])[:-1]
        assert ended == whole[: len(ended)]


def test_a_very_long_line_is_cut_as_its_sentences_are_alone():
    parts = ['He said "Stop. Go home." and left.', "Solve for x.", "Then take 3! rows."] * 400
    assert sentences(" ".join(parts)) == parts
