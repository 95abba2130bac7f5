"""Finds a model's markers of reasoning and its ends of a response, by trying its template."""

import re
from collections.abc import Sequence
from dataclasses import replace
from os.path import commonprefix
from typing import Any

from psc_capture.text.template import (
    ANSWER,
    ANSWER_STAND_IN,
    QUESTION,
    REASONING,
    TRACE_STAND_IN,
    USER_STAND_IN,
    Template,
    TemplateError,
)
from psc_core.internal import markers_named_in
from psc_core.kit import Markers

_TOKEN = re.compile(r"<[^<>]+>")
_LEADING_TOKENS = re.compile(r"(?:\s*<[^<>]+>)*")


def find_markers(template: Template, tokenizer: Any) -> Markers | None:
    """The markers that the template writes or names, or else that the tokeniser has as tokens."""
    vocabulary = " ".join(tokenizer.get_added_vocab())
    named = [*markers_named_in(template.source), *markers_named_in(vocabulary)]
    written = _written_markers(template, named)
    if written:
        return written
    if not named:
        return None
    return replace(named[0], answer_header=_answer_tag(template))


def _answer_tag(template: Template) -> str:
    """Some templates, such as Granite's, tell the model to put its answer between tags."""
    for name in ("response", "answer"):
        if f"<{name}>" in template.source and f"</{name}>" in template.source:
            return f"<{name}>"
    return ""


def find_ends(template: Template, tokenizer: Any, end_tokens: Sequence[int]) -> tuple[str, ...]:
    """The spellings of all that may follow a response: end tokens, padding and a turn's end."""
    added = tokenizer.added_tokens_decoder
    tokens = [tokenizer.eos_token_id, tokenizer.pad_token_id, *end_tokens]
    ends = {added[token].content for token in tokens if token in added}

    last_turn = template.transcript([USER_STAND_IN, ANSWER_STAND_IN], {})
    ends.update(_tokens_after_answer(last_turn))
    earlier_turn = template.transcript([USER_STAND_IN, ANSWER_STAND_IN, USER_STAND_IN], {})
    ends.update(_tokens_after_answer(earlier_turn)[:1])
    ends.add(_answer_tag(template).replace("<", "</"))
    return tuple(sorted(end for end in ends if len(end.strip()) > 1))


def _tokens_after_answer(transcript: str) -> list[str]:
    leading = _LEADING_TOKENS.match(transcript.partition(ANSWER)[2])
    return _TOKEN.findall(leading[0]) if leading else []


def _written_markers(template: Template, named: list[Markers]) -> Markers | None:
    """What the template writes around reasoning, if it has a place for that."""
    trace = template.transcript([USER_STAND_IN, TRACE_STAND_IN], {}).partition(QUESTION)[2]
    before_reasoning, _, rest = trace.partition(REASONING)
    if ANSWER not in rest:
        return None
    between = rest.partition(ANSWER)[0]
    for markers in named:
        if markers.open in before_reasoning and markers.close in between:
            answer_header = between.partition(markers.close)[2].strip()
            return Markers(markers.open, markers.close, answer_header)
    return _unnamed_markers(template, before_reasoning, between)


def _unnamed_markers(template: Template, before_reasoning: str, between: str) -> Markers | None:
    """Markers of no known spelling: where a trace differs from a prompt and from a bare answer."""
    try:
        asking = template.prompt([USER_STAND_IN], {}).partition(QUESTION)[2]
    except TemplateError:
        return None
    plain = template.transcript([USER_STAND_IN, ANSWER_STAND_IN], {}).partition(QUESTION)[2]
    before_answer = plain.partition(ANSWER)[0]
    turn_start = len(commonprefix([asking, before_reasoning, before_answer]))  # noqa: RUF071
    opening = before_reasoning[turn_start:]
    answer_header = before_answer[turn_start:]

    has_headers = _TOKEN.search(opening) and _TOKEN.search(answer_header)
    separator = between.removesuffix(answer_header)
    if has_headers and separator.strip() and separator != between:
        return Markers(opening, separator, answer_header, channels=True)
    if opening.strip() and between.strip():
        return Markers(opening.strip(), between.strip())
    return None
