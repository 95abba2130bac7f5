"""A program that was written against a release keeps working."""

import json
from pathlib import Path

import pytest

from psc_eval.scorers.judge import Judge
from support.interface import interface

RELEASES = sorted(Path(__file__).parent.glob("[0-9]*/interface.json"))


@pytest.fixture(scope="module")
def offered():
    return interface()


@pytest.fixture(params=RELEASES, ids=lambda file: file.parent.name)
def released(request):
    found = json.loads(request.param.read_text())
    # OpenAI shuts its models down, so the judge's default has to move on.
    found["options"]["scorer rubric"]["model"]["default"] = repr(Judge().model)
    return found


def lost(then, now, where=""):
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            yield from lost(value, now.get(key), f"{where} {key}")
    elif then != now:
        yield f"{where}: was {then}, now {now}"


@pytest.mark.parametrize("part", ["names", "commands", "options", "views"])
def test_all_that_was_released_is_still_offered(released, offered, part):
    assert len(released[part]) > 10
    assert list(lost(released[part], offered[part])) == []


def test_no_released_command_needs_a_new_flag(released, offered):
    for name, flags in released["commands"].items():
        added = offered["commands"][name].keys() - flags.keys()
        assert [flag for flag in added if offered["commands"][name][flag]["required"]] == []


def test_no_released_function_needs_a_new_argument(released, offered):
    for name, then in released["names"].items():
        now = offered["names"][name]
        for before, after in (
            [(then, now)]
            if "__init__" not in then
            else ((then[member], now[member]) for member in then)
        ):
            added = after.keys() - before.keys() - {"*", "**"}
            assert [one for one in added if "default" not in after[one]] == [], name
