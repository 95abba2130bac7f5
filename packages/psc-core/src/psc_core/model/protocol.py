"""The studied model as decoders and probes see it: a tokeniser, a tracer and a generator in one."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from psc_core.base.errors import PscError
from psc_core.model.chat_templates import template_name
from psc_core.model.cursor import Cursor
from psc_core.model.generator import Generator
from psc_core.model.request import Floats
from psc_core.model.server import Server
from psc_core.model.tokenizer import Tokenizer
from psc_core.model.tracer import Tracer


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
    chat_template: str | None = None
    """The text of the chat template, if it is not the model's own."""

    def require_same(self, other: "ModelInfo", mine: str, theirs: str) -> None:
        """Refuse to mix activations of other weights or templates. Precision and place may differ.

        `mine` and `theirs` say in the message where the two models come from.
        """
        my_version, their_version = self.revision, other.revision
        if self.weights and other.weights:
            my_version, their_version = self.weights, other.weights
        same_weights = self.revision == other.revision and my_version == their_version
        same_shape = (self.layers, self.d_model) == (other.layers, other.d_model)
        if not (same_weights and same_shape):
            raise PscError(
                f"{mine} is of the model {self.name} ({my_version:.12}), but {theirs} is of "
                f"{other.name} ({their_version:.12}). One model's activations mean nothing to "
                "another."
            )
        if self.chat_template != other.chat_template:
            raise PscError(
                f"{mine} was made with {self._template_name}, but {theirs} with "
                f"{other._template_name}. The model reads other tokens under another template, so "
                "give both the same --chat-template."
            )

    @property
    def _template_name(self) -> str:
        if self.chat_template is None:
            return "the model's own chat template"
        return f"the chat template {template_name(self.chat_template)}"


class LanguageModel(Tokenizer, Tracer, Generator):
    """A causal language model, which is a `Tokenizer`, a `Tracer` and a `Generator`.

    A backend derives from it. Code that needs only one of the three asks for that one.
    """

    @property
    @abstractmethod
    def info(self) -> ModelInfo:
        """The model's identity and shape, which are known without loading the weights."""

    @property
    def parameters(self) -> int | None:
        """How many weights the model has, if the backend can count them."""
        return None

    def require_vocabulary(self, tokens: Collection[int]) -> None:
        """Refuse tokens that the model has no embedding for, if the backend can tell."""

    def tracer_up_to(self, site: str) -> Tracer:
        """A tracer for `streams` up to this site. A backend may leave the later layers unloaded."""
        return self

    def cursor(self) -> Cursor:
        """A new cursor, which reads and continues one text as that grows or is edited."""
        return Cursor(self)

    def with_adapter(self, rank: int, seed: int = 0) -> "Adapted":
        """A copy with a new LoRA adapter on its linear layers, if the backend can train one."""
        raise PscError(f"The backend {type(self).__name__} has no adapters. Use -O rank=0.")

    def on_server(self, server: Server) -> "LanguageModel":
        """A copy that loads no weights and has a server write, if the backend can use one."""
        raise PscError(f"The backend {type(self).__name__} uses no server. Leave --api-base out.")


class Adapted(LanguageModel):
    """A model with an adapter that can be trained. Its weights go by PEFT's names."""

    @abstractmethod
    def adapter_weights(self) -> dict[str, Floats]:
        """A copy of the adapter's weights."""

    @abstractmethod
    def set_adapter(self, weights: Mapping[str, Floats]) -> None:
        """Replace the adapter's weights."""

    @abstractmethod
    def adapter_gradient(self) -> dict[str, Floats]:
        """The gradient of all that `loss_gradient` has scored since this was last called."""
