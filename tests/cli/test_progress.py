from psc_cli.runner.checklist import Checklist
from psc_cli.runner.step import Step
from psc_core import kit
from psc_core.base import terminal


def test_the_time_left_is_told_once_the_first_rows_are_past(monkeypatch, capsys):
    now = 0
    monkeypatch.setattr(terminal.time, "monotonic", lambda: now)
    with kit.progress("rows", 200) as bar:
        for size in (1, 49):
            now += 60
            bar.advance(size)
    lines = capsys.readouterr().err.splitlines()
    # The first minute, in which a model may have loaded, does not count: 150 / 49 minutes are left.
    assert lines == ["rows: 1 of 200", "rows: 50 of 200, about 0:03:04 left"]


def test_the_rows_of_an_earlier_run_do_not_count_towards_the_speed(monkeypatch, capsys):
    now = 0
    monkeypatch.setattr(terminal.time, "monotonic", lambda: now)
    with kit.progress("rows", 1000, done=900) as bar:
        for _ in range(2):
            now += 60
            bar.advance(10)
    assert capsys.readouterr().err.splitlines()[-1] == "rows: 920 of 1,000, about 0:08:00 left"


def test_one_slow_step_does_not_set_a_checklists_time_left(monkeypatch, capsys):
    now = 0
    monkeypatch.setattr(terminal.time, "monotonic", lambda: now)
    steps = [Step.of("decode", {"store": "s", "decoder": "blank", "output": "p.jsonl"})] * 5
    with Checklist(steps) as checklist:
        for seconds in (900, 60, 60):
            with checklist.doing_next_step():
                now += seconds
    assert capsys.readouterr().err.splitlines()[-2:] == [
        "  p (2 of 5)",
        "  p (3 of 5, about 0:03:00 left)",
    ]
