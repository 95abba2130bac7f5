"""The studied model, as decoders and probes see it, whichever package runs it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from psc_core.base.errors import PscError
from psc_core.corpus.document import Document
from psc_core.model.sampling import Sampling
from psc_core.model.sites import all_sites
from psc_core.text.markers import Markers
from psc_core.text.sections import Section, ends_in_reasoning

Floats = NDArray[np.float32]


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """The identity and shape of a model."""

    name: str
    revision: str
    """The hub commit, or a fingerprint of a folder's weights."""
    layers: int
    d_model: int
    dtype: str
    weights: str | None = None
    """A hash of every byte of a folder's weights, of which `revision` reads a sample."""
    files: str | None = None
    """A hash of a folder's configuration, tokeniser and chat template."""

    def require_same(self, other: "ModelInfo", mine: str, theirs: str) -> None:
        """Refuse to mix activations of different weights. Precision and location may differ."""
        keys = ["revision", "layers", "d_model"] + ["weights"] * bool(
            self.weights and other.weights
        )
        if any(vars(self)[key] != vars(other)[key] for key in keys):
            own, its = (
                (one.weights if "weights" in keys else one.revision) for one in (self, other)
            )
            raise PscError(
                f"{mine} is of the model {self.name} ({own:.12}), but {theirs} is of "
                f"{other.name} ({its:.12}). One model's activations mean nothing to "
                "another."
            )


@dataclass(frozen=True)
class Boundary:
    """Where a unit starts and ends, in tokens."""

    position: int
    """The last token before the unit."""
    end: int
    """One past the unit's last token."""
    reference: str
    section: str = "answer"
    seen: int = 0
    """How many characters of the document's text the model has read there."""


@dataclass(frozen=True)
class TokenizedDocument:
    """A document's tokens, and the boundary of each whole unit."""

    tokens: list[int]
    boundaries: list[Boundary]
    cut: int = 0
    """Units left out because generation stopped inside them."""
    too_long: int = 0
    """Units left out because they pass the end of the model's context."""
    text: str | None = None
    """The whole document as the model reads it, template and all."""
    remarks: Sequence[str] = field(default=(), compare=False)
    """What its user should know, in words that can follow a count of documents."""
    sections: Sequence[Section] = ()
    """Where the response's reasoning and answer lie in `text`."""

    @property
    def ends_in_reasoning(self) -> bool:
        """Whether the reasoning never closes, which means that the response was cut off."""
        return ends_in_reasoning(self.sections)


@dataclass(frozen=True)
class Rendering:
    """A document as the model reads it, not yet divided into units."""

    text: str
    tokens: list[int]
    ends: list[int]
    """For each token, how many characters have been read with it, if only in part."""
    sections: list[Section]
    context: int
    """The most tokens that the model takes."""
    markers: Markers | None = None
    """Those of its reasoning, if the model or the user has any."""
    remarks: Sequence[str] = ()


@dataclass(frozen=True)
class Transplant:
    """Values that overwrite the stream at one token."""

    stream: Floats
    """`[sites, d_model]`"""
    position: int = -1
    sites: Sequence[str] | None = None
    """Sites between blocks. By default all of them, as `block_sites` lists them."""


@dataclass(frozen=True)
class Request:
    """One text to continue."""

    tokens: Sequence[int]
    seed: int = 0
    transplants: Sequence[Transplant] = ()
    bias: Mapping[int, float] = field(default_factory=dict)
    """Added to the logit of each of these tokens, until it has been written once."""
    written: int = 0
    """How many of the last `tokens` count as output already."""


@dataclass(frozen=True)
class Generation:
    """What the model wrote for one request."""

    text: str
    tokens: list[int]
    """What the model wrote, without its end-of-text token."""
    finished: bool
    """False when it ran into `max_new_tokens` or the end of its context."""


class LanguageModel(Protocol):
    """A causal language model. Arrays are float32 numpy, whatever the model computes in."""

    @property
    def info(self) -> ModelInfo:
        """Available without loading the weights."""

    @property
    def sites(self) -> list[str]:
        """Where its stream can be read. A backend without this has `all_sites`."""

    def tokenize(self, text: str) -> list[int]:
        """The tokens of bare text, with nothing added."""

    def detokenize(self, tokens: Sequence[int]) -> str: ...

    def tokenize_prompt(self, prompt: str | Document) -> list[int]:
        """The tokens of a prompt or a document's history, up to where the response starts."""

    def render(self, document: Document, markers: str | None = None) -> Rendering:
        """A document through the chat template. Without it, a backend reads only bare prompts."""

    def tokenize_document(self, document: Document) -> TokenizedDocument:
        """The tokens of a prompt and its response, and the boundary of each whole paragraph."""

    def carrier(self) -> list[int]:
        """The blank context: a start token, then a paragraph break."""

    def streams(
        self,
        sequences: Sequence[Sequence[int]],
        positions: Sequence[Sequence[int]],
        sites: Sequence[str] | None = None,
    ) -> Floats:
        """`[positions, sites, d_model]`: the stream at each sequence's positions, in order."""

    def unembed(self, vectors: Floats) -> Floats:
        """`[n, d_model]` to `[n, vocabulary]`: the logits, were each the model's last stream."""

    def generate(self, requests: Sequence[Request], sampling: Sampling) -> list[Generation]: ...

    def loss(self, requests: Sequence[Request]) -> float:
        """The cross-entropy of the requests' `written` tokens, summed."""

    def loss_gradient(self, requests: Sequence[Request]) -> tuple[float, Floats]:
        """`loss`, and its gradient `[n, d_model]` by each transplant into `embed`, in order."""

    def with_adapter(self, rank: int, seed: int = 0) -> "Adapted":
        """A copy with a new LoRA adapter on its linear layers. A backend need not have this."""


class Adapted(LanguageModel, Protocol):
    """A model with an adapter that can be trained. Its weights go by PEFT's names."""

    def adapter_weights(self) -> dict[str, Floats]: ...

    def set_adapter(self, weights: Mapping[str, Floats]) -> None: ...

    def adapter_gradient(self) -> dict[str, Floats]:
        """That of the losses which `loss_gradient` has found since this was last called."""


def sites_of(model: LanguageModel) -> list[str]:
    return getattr(model, "sites", None) or all_sites(model.info.layers)
