"""The tokens and boundaries of a corpus's document, which may hold no response."""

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
