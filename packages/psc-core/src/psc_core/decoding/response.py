"""A response that the model writes one unit at a time."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from psc_core.corpus.document import Document
from psc_core.decoding.stages import Peek
from psc_core.io.provenance import derive_seed
from psc_core.model.boundaries import prompt_tokens
from psc_core.model.protocol import Generation, LanguageModel, Request
from psc_core.model.sampling import Sampling
from psc_core.text.division import Piece
from psc_core.text.draft import Draft, tokens_before


class Response:
    def __init__(self, model: LanguageModel, document: Document, stage: Peek) -> None:
        self._model, self._stage, self._division = model, stage, stage.division
        self._prompt = prompt_tokens(model, document)
        self._opening = model.detokenize(self._prompt)
        own = model.render(document, stage.markers).markers if hasattr(model, "render") else None
        self._draft = Draft(self._opening, self._division, own)
        self._tokens: list[int] = []
        self._text, self._ends = "", list[int]()
        self._shown = 0
        """The characters up to the end of the last unit that was handed out."""
        self._over = self._ended = False

    def next_boundary(self) -> tuple[list[int], str, str] | None:
        """The tokens and the text up to the next unit, and its section. None after the last."""
        # After a break the next unit must follow, unless a marker may come first.
        certain = not self._draft.markers and self._division.section != "reasoning"
        if certain and not self._over and not self._next(self._text, self._ends):
            return self._prompt + self._tokens, self._opening + self._text, "answer"
        self._write_until(lambda piece: True)
        if not (piece := self._next(self._text, self._ends)):
            return None
        count = tokens_before(piece, self._ends)
        seen = self._text[: self._ends[count - 1]] if count else ""
        return self._prompt + self._tokens[:count], self._opening + seen, piece.section

    def next_unit(self) -> Generation:
        self._write_until(lambda piece: piece.whole)
        if not (piece := self._next(self._text, self._ends)):
            return Generation("", [], self._ended)
        self._shown = piece.end
        return Generation(self._text[piece.start : piece.end], [], piece.whole or self._ended)

    def _next(self, text: str, ends: Sequence[int]) -> Piece | None:
        """The first unit that has not been handed out."""
        for piece in self._draft.pieces(text, ends, self._over):
            if rest := text[max(piece.start, self._shown) : piece.end].lstrip():
                # Later text, such as a closing quote, can join a unit to one that was handed out.
                return (
                    piece
                    if piece.start >= self._shown
                    else piece._replace(start=piece.end - len(rest))
                )
        return None

    def _write_until(self, enough: Callable[[Piece], bool]) -> None:
        def done(text: str, ends: Sequence[int]) -> bool:
            piece = self._next(text, ends)
            return piece is not None and enough(piece)

        stage, model = self._stage, self._model
        sampling = Sampling(temperature=stage.temperature, until=done)
        while not self._over and not done(self._text, self._ends):
            tokens, left = self._prompt + self._tokens, stage.max_new_tokens - len(self._tokens)
            request = Request(
                tokens, derive_seed(stage.seed, len(tokens)), written=len(self._tokens)
            )
            rules = replace(sampling, max_new_tokens=left, one_paragraph=False)
            [written] = model.generate([request], rules)
            for token in written.tokens:
                self._tokens.append(token)
                self._text = model.detokenize(self._tokens)
                self._ends.append(max([len(self._text), *self._ends[-1:]]))
            self._ended = written.finished and not done(self._text, self._ends)
            self._over = self._ended or not written.finished or len(written.tokens) >= left
