"""Tokenising: from texts and documents to a model's tokens, and back. It needs no weights."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from psc_core.corpus.document import Document
from psc_core.model.boundaries import Rendering, TokenizedDocument, find_boundaries
from psc_core.text.division import Division


class Tokenizer(ABC):
    """A model's vocabulary and chat template."""

    @abstractmethod
    def tokenize(self, text: str) -> list[int]:
        """The tokens of bare text, with nothing added."""

    @abstractmethod
    def detokenize(self, tokens: Sequence[int]) -> str:
        """The text of tokens, special ones included."""

    @abstractmethod
    def tokenize_prompt(self, prompt: str | Document) -> list[int]:
        """The tokens of a prompt or a document's history, up to where the response starts."""

    @abstractmethod
    def render(self, document: Document, markers: str | None = None) -> Rendering:
        """A document through the chat template. `markers` overrides those of its reasoning."""

    @abstractmethod
    def carrier(self) -> list[int]:
        """The blank context: a start token, then a paragraph break."""

    def tokenize_within_response(self, text: str, markers: str | None = None) -> list[int]:
        """The tokens of some text of a response, as they are when more follows.

        Only the markers of reasoning and the tags of calls may become special tokens.
        """
        return self.tokenize(text)

    def render_any_prompt(self, markers: str | None = None) -> Rendering:
        """A rendering for what all documents share: the context's length, markers and calls."""
        return self.render(Document(prompt="."), markers)

    def tokenize_document(
        self, document: Document, division: Division | None = None
    ) -> TokenizedDocument:
        """A document's tokens, and the boundary of each whole unit: by default, each paragraph."""
        division = division or Division()
        rendering = self.render(document, division.markers)
        return find_boundaries(rendering, division, document.finished)
