"""The tokens and boundaries of a corpus's document, which may hold no response."""

from dataclasses import dataclass
from typing import Self

from psc_core.corpus.document import Document
from psc_core.model.boundaries import TokenizedDocument
from psc_core.model.tokenizer import Tokenizer
from psc_core.text.division import Division

_REFUSED = "hold no response, because the server refused their prompts"


def tokenize_response(
    tokenizer: Tokenizer, document: Document, division: Division
) -> TokenizedDocument:
    """A document's tokens and boundaries. One whose prompt a server refused has neither."""
    if document.server_error is not None:
        return TokenizedDocument([], [], remarks=[_REFUSED])
    return tokenizer.tokenize_document(document, division)


@dataclass(frozen=True)
class UnreadDocument:
    """A document that has no boundary, and so no example in a store."""

    id: str
    group: str
    turn: int
    reason: str
    """A whole sentence."""

    @classmethod
    def of(cls, document: Document, tokenized: TokenizedDocument, division: Division) -> Self:
        if document.server_error is not None:
            reason = "The server refused its prompt."
        elif tokenized.too_long:
            reason = "It lies beyond the model's context."
        elif division.section == "all":
            reason = "It is empty."
        else:
            reason = f"It has no {division.section}."
        return cls(document.id, document.group or document.id, document.turn, reason)
