"""How numbers stand in the report's sentences."""

import pytest

from psc_core.kit import print_table
from psc_eval.report.environment import prose
from psc_eval.report.excerpts import code, rounded
from psc_eval.report.spelling import spelt_label, spelt_settings
from psc_eval.report.wording import model_name, number, short, with_interval
from psc_eval.statistics.estimate import Estimate


@pytest.mark.parametrize(
    ("low", "high", "words"),
    [
        (0.0196, 0.0891, "0.020 to 0.089"),
        (-0.31, 0.38, "-0.31 to 0.38"),
        (0.0003, 0.09, "0.0003 to 0.0900"),
        (-0.00002, 0.09, "-2e-05 to 0.0900"),
    ],
)
def test_both_ends_of_an_interval_have_the_digits_that_the_smaller_needs(low, high, words):
    mean = Estimate(
        kind="decoder",
        statistic="mean",
        method="map",
        metric="cosine",
        value=0.05,
        ci_low=low,
        ci_high=high,
        n=10,
    )
    assert with_interval(mean) == f"0.05 (95% interval {words})"


def test_a_number_that_is_rounded_to_zero_has_no_minus_sign(capsys):
    assert [number(-0.0004), number(-0.04, scale=50), short(-0.0)] == ["0.000", "0.0", "0.00"]
    print_table(["zero", "list", "mapping"], [[-0.0, ["a", ["b", 1]], {"k": 3}]])
    assert capsys.readouterr().out.split()[-6:] == ["0.000", "a,", "(b,", "1)", "k:", "3"]


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (True, "true"),
        (-0.0, "0"),
        (1234567.0, "1234567"),
        (1234567.25, "1234567.25"),
        (1234567890123.0, "1234567890123"),
        ('{"a": null, "b": {"c": [1, 2]}}', "a: none; b.c: 1, 2"),
        ('["a", {"b": [1, null]}]', "a, (b: 1, none)"),
        ('{"tool": {"name": "rm"}, "safe": false}', "tool.name: rm; safe: false"),
        ("[1] is a footnote", "[1] is a footnote"),
    ],
)
def test_a_label_is_spelt_as_a_reader_would_write_it(value, words):
    assert spelt_label(value) == words


def test_a_model_from_the_hubs_cache_goes_by_its_name_and_not_by_its_hash():
    path = f"/cache/models--openai-community--gpt2/snapshots/{'ab' * 20}"
    assert (model_name(path), model_name(path, brief=True)) == ("openai-community/gpt2", "gpt2")


def test_settings_leave_out_what_is_empty_and_the_text_of_a_chat_template():
    settings = {"seed": 0, "hide": None, "files": {}, "model": {"chat_template": "{{ a }}" * 200}}
    assert spelt_settings(settings) == "seed: 0; model.chat_template: one of 1,400 characters"


def test_a_name_with_a_backtick_is_set_apart_whole():
    assert prose(f"{code('a`b')} is {code('c')}") == "<code>a\u02cbb</code> is <code>c</code>"


def test_a_forecast_in_the_page_keeps_its_whole_part():
    assert [rounded(1234567.4), rounded(0.00123456)] == [1234567, 0.001235]
