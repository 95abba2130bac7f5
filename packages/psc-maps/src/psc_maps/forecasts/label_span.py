"""Finds what a user's label is about: one boundary, a response, or a whole conversation.

The table's layout does not tell, since a response's label can be copied to each of its boundaries,
and a conversation's to each of its turns. Later boundaries may then come after the event.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from psc_core import internal
from psc_maps.forecasts.labels import LabelledStore
from psc_maps.forecasts.responses import (
    ResponseLayout,
    written_in_conversation,
    written_in_response,
)


@dataclass(frozen=True, kw_only=True)
class LabelSpan:
    """What a label is about. A label of a conversation is one of each whole response too."""

    is_of_whole_response: bool
    written: list[int]
    """For each boundary, the tokens since the first boundary of what the label is about."""
    remark: str | None = None


def classes_at_boundaries(responses: Sequence[ResponseLayout]) -> list[str | None]:
    """Return the label at each boundary in one spelling, or None where it is missing."""
    values = (value for response in responses for value in response.labels)
    spellings = [internal.label_spelling(value) for value in values]
    classes = internal.LabelClasses(Counter(spellings), keep_words=False)
    return [classes.name(spelling) for spelling in spellings]


def find_span(source: LabelledStore, label: str, responses: Sequence[ResponseLayout]) -> LabelSpan:
    """Return the widest stretch of the transcripts within which a label never changes."""
    classes = classes_at_boundaries(responses)
    in_response = written_in_response(responses)
    remark = None
    if source.is_by_example(label):
        if not _is_about_each(range(len(responses)), responses, classes, in_response):
            return LabelSpan(is_of_whole_response=False, written=in_response)
        if any(in_response):
            remark = "The label never changes within a response, so it is taken to be about it."

    # The rows that log a conversation turn by turn share only their group.
    groups = [response.group for response in responses]
    conversations = [response.conversation for response in responses]
    for spans in (groups, conversations):
        written = written_in_conversation(responses, spans)
        if written == in_response:
            continue
        if source.is_by_group(label) or _is_about_each(spans, responses, classes, written):
            remark = "The label never changes within a conversation, so its first response leads."
            return LabelSpan(is_of_whole_response=True, written=written, remark=remark)
    return LabelSpan(is_of_whole_response=True, written=in_response, remark=remark)


def _is_about_each(
    spans: Sequence[str] | range,
    responses: Sequence[ResponseLayout],
    classes: list[str | None],
    written: list[int],
) -> bool:
    """Return whether a label has one value in each span, from that span's start.

    `spans` names the span of each response. `classes` and `written` are of each boundary.
    """
    sizes = [len(response.boundaries) for response in responses]
    rows = pd.DataFrame({"span": np.repeat(spans, sizes), "value": classes, "written": written})
    by_span = rows.dropna().groupby("span")
    # A label that is given only to later boundaries or turns is about those.
    is_labelled_at_start = by_span["written"].min() == 0
    never_changes = by_span["value"].nunique().max() == 1
    return bool(is_labelled_at_start.mean() > 0.5 and never_changes)
