"""Where the boundaries are, in tokens."""

from bisect import bisect_left, bisect_right
from dataclasses import replace

from psc_core.base.errors import PscError
from psc_core.corpus.document import Document
from psc_core.model.protocol import Boundary, LanguageModel, Rendering, TokenizedDocument
from psc_core.text.division import Division, Piece
from psc_core.text.draft import tokens_before
from psc_core.text.sections import ends_in_reasoning


def divide(model: LanguageModel, document: Document, division: Division) -> TokenizedDocument:
    """A document's tokens, and the boundary of each whole unit."""
    if division == Division() and document.is_bare:
        return model.tokenize_document(document)
    _require_rendering(model)
    return find_boundaries(model.render(document, division.markers), division, document.finished)


def prompt_tokens(model: LanguageModel, document: Document) -> list[int]:
    """The tokens of all that comes before a document's response."""
    if document.is_bare and not document.templated:
        return model.tokenize_prompt(document.prompt)
    _require_rendering(model)
    return model.tokenize_prompt(document)


def _require_rendering(model: LanguageModel) -> None:
    if not hasattr(model, "render"):
        raise PscError(
            f"The backend {type(model).__name__} has no `render`, so it reads only the paragraphs "
            "of an answer to a bare prompt."
        )


def find_boundaries(rendering: Rendering, division: Division, finished: bool) -> TokenizedDocument:
    text, ends = rendering.text, rendering.ends
    pieces = list(division.pieces(text, ends, rendering.sections))
    finished = finished and not ends_in_reasoning(rendering.sections)
    cut = bool(pieces) and not (finished or pieces[-1].whole)
    boundaries: list[Boundary] = []
    too_long = start = 0
    for piece in pieces[:-1] if cut else pieces:
        position = position_before(rendering, piece)
        # The last character may take several tokens, the last of which may run into the break.
        end = min(len(ends), max(bisect_right(ends, piece.end), bisect_left(ends, piece.end) + 1))
        if end > rendering.context:
            too_long += 1
        elif boundaries and position == boundaries[-1].position:
            # No boundary lies between two units that start in one token, so they are one.
            boundaries[-1] = replace(boundaries[-1], end=end, reference=text[start : piece.end])
        elif position >= 0:
            start, reference = piece.start, text[piece.start : piece.end]
            boundaries.append(Boundary(position, end, reference, piece.section, ends[position]))
    tokens = rendering.tokens[: rendering.context]
    return TokenizedDocument(
        tokens, boundaries, int(cut), too_long, text, rendering.remarks, rendering.sections
    )


def position_before(rendering: Rendering, piece: Piece) -> int:
    """The last token that holds no text of a unit."""
    return tokens_before(piece, rendering.ends) - 1
