"""Some examples of a store, set out on disk so that any one of them can be read by itself.

A shard's tables are read whole, so a random batch from them would cost a pass over the store.
"""

from array import array
from collections.abc import Iterable, Iterator
from dataclasses import fields
from typing import Any

from psc_core.io.spool import Spool
from psc_core.store.example import Example

_OF_DOCUMENT = ("tokens", "text", "prompt", "sections", "calls")
_LEFT_OUT = ("labels", "token_ends")
_OF_EXAMPLE = [
    field.name for field in fields(Example) if field.name not in _OF_DOCUMENT + _LEFT_OUT
]


class SpooledExamples:
    """Examples by index, without their labels. A document's tokens and text are kept once."""

    def __init__(self, examples: Iterable[Example]) -> None:
        self._documents = Spool[dict[str, Any]]()
        self._examples = Spool[tuple[int, list[Any]]]()
        last = None
        for example in examples:
            if (
                last is None
                or example.document != last.document
                or example.tokens is not last.tokens
            ):
                document = {name: getattr(example, name) for name in _OF_DOCUMENT}
                self._documents.append(document | {"tokens": array("i", example.tokens)})
            values = [getattr(example, name) for name in _OF_EXAMPLE]
            self._examples.append((len(self._documents) - 1, values))
            last = example

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, index: int) -> Example:
        document, values = self._examples[index]
        return Example(**self._documents[document], **dict(zip(_OF_EXAMPLE, values, strict=True)))

    def __iter__(self) -> Iterator[Example]:
        return (self[index] for index in range(len(self)))
