"""What a model wrote after a push, in the form that a built-in target measures."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from itertools import takewhile

from psc_core import Division, Document, Example, Generation, LanguageModel, internal, kit
from psc_maps.forecasts.built_in import Future, answer_text
from psc_maps.forecasts.token_places import TokenPlaces


@dataclass(frozen=True)
class SteeredBoundary:
    """An example to steer at."""

    example: Example
    first: Example
    """The first example of its document, where the response starts."""


def future_after_push(
    model: LanguageModel,
    division: Division,
    boundary: SteeredBoundary,
    generation: Generation,
    max_new_tokens: int,
) -> Future:
    """Describe what the model wrote after a push, for a built-in target to measure.

    The token limit is the horizon, so every push has a value, whether or not it was cut off.
    """
    example = boundary.example
    written = internal.TokenText(model.detokenize, generation.tokens)
    template_markers = model.render(Document(prompt=example.prompt), division.markers).markers
    markers = template_markers or division.markers_or(kit.Markers())

    opening = markers.open if example.section == "reasoning" else ""
    draft = internal.Draft(opening, replace(division, section="all"), markers)
    pieces = draft.pieces(written.text, written.ends, over=generation.finished)
    units_of_section = list(takewhile(lambda piece: piece.section == example.section, pieces))
    next_unit = ""
    unit_tokens = 0
    section_tokens = 0
    if units_of_section:
        next_unit = written.text[units_of_section[0].start : units_of_section[0].end]
        unit_tokens = bisect_left(written.ends, units_of_section[0].end) + 1
        section_tokens = bisect_left(written.ends, units_of_section[-1].end) + 1

    response_so_far = example.text[boundary.first.seen : example.seen]
    response = response_so_far + written.text
    starts_in_reasoning = boundary.first.section == "reasoning"
    sections = kit.find_sections(response, 0, markers, opened=starts_in_reasoning)
    left_its_section = sections[-1].name != example.section
    return Future(
        text=written.text,
        places=TokenPlaces.exact(written.ends),
        tokens_read=0,
        horizon=max_new_tokens,
        unit=next_unit,
        unit_tokens=unit_tokens,
        index=example.paragraph,
        last=len(units_of_section) < 2,
        section_tokens=section_tokens,
        closed=generation.finished or left_its_section,
        finished=generation.finished and not internal.ends_in_reasoning(sections),
        answer=answer_text(response, sections),
        labels=example.labels,
    )
