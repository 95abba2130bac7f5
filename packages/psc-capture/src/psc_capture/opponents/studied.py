"""What the opponents need of the studied model: its configuration and tokeniser, never weights."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import HFValidationError

from psc_capture.model import generation_config
from psc_capture.model.files import ModelFiles
from psc_capture.text.tokenizer import Tokenization
from psc_core import Example, ModelSpec, PscError, Store, internal, kit

_COMMIT = re.compile(r"(?:unpinned-)?([0-9a-f]{40})")


class StudiedModel:
    """The files of a store's model, as far as they can be had. `spec` may say where they are."""

    def __init__(self, store: Store, spec: ModelSpec) -> None:
        self._store = store
        self._spec = spec

    @cached_property
    def _files(self) -> ModelFiles | None:
        model = self._store.model
        name = self._spec.name or model.name
        has_moved = name != model.name
        revision = self._spec.revision
        if not Path(name).is_dir() and not has_moved:
            commit = _COMMIT.fullmatch(model.revision)
            revision = commit[1] if commit else revision
            if not _is_on_hub(name, revision):
                return None
        try:
            spec = ModelSpec(name=name, revision=revision, device="cpu")
            files = ModelFiles(spec.with_template(model.chat_template))
            shape = files.shape
        except PscError:
            if has_moved and self._spec.backend == ModelSpec.backend:
                raise
            return None
        if shape == (model.layers, model.d_model):
            return files
        if has_moved:
            raise PscError(
                f"{name} has {shape[0]} layers of {shape[1]:,}, but {self._store.path} is of "
                f"{model.name}, with {model.layers} of {model.d_model:,}. Give --model that model."
            )
        return None

    @property
    def config(self) -> Any | None:
        """The configuration of its text model, or None if the model cannot be found."""
        return self._files.text_config if self._files else None

    @cached_property
    def tokenization(self) -> Tokenization | None:
        files = self._files
        if files is None:
            return None
        try:
            end_tokens = generation_config.end_tokens(files.generation_config)
            return Tokenization(files.tokenizer(), files.context, end_tokens)
        except PscError:
            return None

    def documents(self, store: Store, shard: int) -> Iterator[list[Example]]:
        """Yield the examples of each of a shard's documents, with the text that the model read."""
        for _, members in groupby(store.examples(shard), attrgetter("document")):
            examples = list(members)
            if _may_lack_template(examples[0]) and self.tokenization:
                examples = self._with_decoded_text(examples, self.tokenization)
            yield examples

    def _with_decoded_text(
        self, examples: list[Example], tokenization: Tokenization
    ) -> list[Example]:
        first = examples[0]
        decoded = internal.TokenText(tokenization.detokenize, first.tokens)
        text = decoded.text
        markers = tokenization.markers_for(self._store.division.markers)
        sections = kit.find_sections(text, decoded.ends[first.position], markers)
        return [
            replace(example, text=text, seen=decoded.ends[example.position], sections=sections)
            for example in examples
        ]


def _is_on_hub(name: str, revision: str | None) -> bool:
    """Return whether a name may be looked up on the hub.

    One without an owner may be a lost folder's or a plugin's, so it must be in the hub's cache.
    """
    if "/" in name:
        return not Path(name).is_absolute()
    try:
        return isinstance(try_to_load_from_cache(name, "config.json", revision=revision), str)
    except HFValidationError:
        return False


def _may_lack_template(first: Example) -> bool:
    """Whether a document's text may be what stands in for it, in a store that did not keep it."""
    return not first.token_ends and first.text[: first.seen] == f"{first.prompt}\n\n"
