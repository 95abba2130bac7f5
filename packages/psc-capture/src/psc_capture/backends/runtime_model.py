"""What a model on nnsight and one on a server have in common: they tokenise in this process."""

from collections.abc import Sequence

from psc_capture.backends.runtime import Runtime
from psc_core import Document, LanguageModel, Rendering


class RuntimeModel(LanguageModel):
    """A `LanguageModel` whose tokeniser is that of its `runtime`."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime

    def tokenize(self, text: str) -> list[int]:
        return self.runtime.tokenizer.tokenize(text)

    def detokenize(self, tokens: Sequence[int]) -> str:
        return self.runtime.tokenizer.detokenize(tokens)

    def tokenize_within_response(self, text: str, markers: str | None = None) -> list[int]:
        return self.runtime.tokenizer.tokenize_within_response(text, markers)

    def tokenize_prompt(self, prompt: str | Document) -> list[int]:
        return self.runtime.tokenizer.tokenize_prompt(prompt)

    def render(self, document: Document, markers: str | None = None) -> Rendering:
        return self.runtime.tokenizer.render(document, markers)

    def carrier(self) -> list[int]:
        return self.runtime.tokenizer.carrier()
