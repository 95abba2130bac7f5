"""Compares and simplifies mathematical answers with math-verify, in a process of its own.

sympy can work for hours on what a model writes. math-verify's own time limit is an alarm signal,
which only the main thread on Unix can set. A process can be ended from anywhere.
"""

import atexit
import faulthandler
import json
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

from psc_core import PscError

TIME_LIMIT = 10.0
"""One comparison may take this many seconds."""
_READY = "ready\n"
_TINY = 1e-3
"""Numbers below this must also agree to this share of their size."""


class UndecidedError(Exception):
    """A comparison passed its time limit."""


class _MathProcess:
    """The process starts at the first comparison, and again after one has passed the limit."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()
        atexit.register(self._stop)

    def are_equal(self, gold: str, answer: str) -> bool:
        return bool(self._compute("compare", gold, answer))

    def simplest_form(self, answer: str) -> list[str] | None:
        return self._compute("simplify", answer)

    def _compute(self, task: str, *latex: str) -> Any:
        with self._lock:
            try:
                reply = self._ask(json.dumps([task, latex, TIME_LIMIT]))
                if not reply:
                    raise UndecidedError
            except BaseException:
                # After Ctrl-C too, or the late reply would pass for that of the next comparison.
                self._stop()
                raise
        return json.loads(reply)

    def _ask(self, request: str) -> str:
        if self._process is None or self._process.poll() is not None:
            self._start()
        assert self._process
        assert self._process.stdin
        assert self._process.stdout
        print(request, file=self._process.stdin, flush=True)
        return self._process.stdout.readline()

    def _start(self) -> None:
        self._stop()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # math-verify logs there, and so does the watchdog.
            text=True,
        )
        assert self._process.stdout
        if _READY not in iter(self._process.stdout.readline, ""):
            raise PscError(
                "math-verify, which grades mathematical answers, did not start.\n"
                f'To see why, run: {sys.executable} -c "import math_verify"'
            )

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(BrokenPipeError), process:
                process.kill()


_PROCESS = _MathProcess()
are_equal = _PROCESS.are_equal
"""Whether two pieces of LaTeX are the same answer. It may raise `UndecidedError`."""
simplest_form = _PROCESS.simplest_form
"""The members of an answer in their simplest LaTeX, if it has any. It may raise that too."""


def _are_tiny_and_different(gold: Any, answer: Any) -> bool:
    """math-verify rounds to six places, and so takes any two tiny numbers for equal."""
    if not all(getattr(parsed, "is_number", False) for parsed in (gold, answer)):
        return False
    expected = gold.doit().evalf()
    given = answer.doit().evalf()
    size = max(abs(expected), abs(given))
    return bool(size < _TINY and abs(expected - given) > _TINY * size)


def _serve() -> None:
    """Answer each line of the standard input with one line, until it closes."""
    from math_verify import LatexExtractionConfig, parse, verify

    from psc_maps.outcomes.grading.simplest_form import members_in_latex

    # math-verify would take the t of 3t for a unit, and drop it.
    normalization = replace(LatexExtractionConfig().normalization_config, units=False)

    @lru_cache(maxsize=1024)
    def parsed(latex: str) -> Any:
        return parse(
            rf"$$\boxed{{{latex}}}$$",
            [LatexExtractionConfig(boxed_match_priority=0, normalization_config=normalization)],
            extraction_mode="first_match",
            parsing_timeout=None,
        )

    def compare(gold_latex: str, answer_latex: str) -> bool:
        gold = parsed(gold_latex)
        answer = parsed(answer_latex)
        equal = verify(gold, answer, allow_set_relation_comp=True, timeout_seconds=None)
        with suppress(TypeError):  # Some numbers of sympy's, such as 0/0, have no size.
            equal = equal and not _are_tiny_and_different(gold[0], answer[0])
        return bool(equal)

    def simplify(latex: str) -> list[str] | None:
        try:
            return members_in_latex(parsed(latex)[0])
        except Exception:  # sympy raises errors of every kind on what a model writes.
            return None

    replies, sys.stdout = sys.stdout, sys.stderr  # Whatever a library prints is no reply.
    print(_READY, end="", file=replies, flush=True)
    for line in sys.stdin:
        task, latex, time_limit = json.loads(line)
        faulthandler.dump_traceback_later(time_limit, exit=True)
        reply = compare(*latex) if task == "compare" else simplify(*latex)
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    _serve()
