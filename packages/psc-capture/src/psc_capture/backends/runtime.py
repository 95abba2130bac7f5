"""What the tracer and the generator share: one model, opened on first use, here or on NDIF."""

import copy
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import torch

from psc_capture.backends.ndif import Host, NotDeployedError
from psc_capture.backends.structure import Structure
from psc_capture.model import generation_config
from psc_capture.model.files import ModelFiles
from psc_capture.model.first_layers import first_layers
from psc_capture.model.weights import OpenedModel, open_model
from psc_capture.text.tokenizer import Tokenization
from psc_capture.tracing import prompts
from psc_core import ModelInfo, ModelSpec, PscError, Request, Transplant, block_sites
from psc_core.kit import note, site_index

OVERFLOW_ADVICE = "If the model runs in float16, use --dtype bfloat16 or float32."
_SELF_CHECK_TEXT = "The tide went out at noon.\n\nGulls followed it"
# A CPU is fastest while a pass's intermediates stay in its cache. A GPU wants them large.
_CPU_PASS_TOKENS = 1536
_GPU_PASS_TOKENS = 16384

T = TypeVar("T")


class Runtime:
    """Runs the functions of `tracing` and `engine` where the weights are, and checks their input.

    `prepare` changes a local model as soon as transformers has loaded it.
    """

    def __init__(self, spec: ModelSpec, prepare: Callable[[Any], None] | None = None) -> None:
        self.spec = spec
        self.files = ModelFiles(spec)
        self._prepare = prepare
        self._remote_commit = self.files.base.commit
        """The commit that NDIF is asked for. None lets the host choose."""

    @cached_property
    def info(self) -> ModelInfo:
        dtype = self.structure.dtype if self.spec.remote else self.files.dtype
        if self.spec.dtype != "auto" and self.files.dtype != dtype:
            raise PscError(f"The host runs {self.spec.name} in {dtype}. Leave --dtype out.")
        revision = self.files.revision
        if self._remote_commit != self.files.base.commit:
            revision = f"unpinned-{revision}"
        layers, d_model = self.files.shape
        return ModelInfo(
            name=self.files.name,
            revision=revision,
            layers=layers,
            d_model=d_model,
            dtype=dtype,
            weights=self.files.weights_hash(),
            files=self.files.other_files_hash(),
            chat_template=self.files.chat_template,
        )

    @cached_property
    def tokenizer(self) -> Tokenization:
        end_tokens = generation_config.end_tokens(self.files.generation_config)
        tokenizer = Tokenization(self.files.tokenizer(), self.files.context, end_tokens)
        if not tokenizer.template.source:
            note(
                f"{self.spec.name} has no chat template, so each message is followed by a "
                "blank line."
            )
        return tokenizer

    @cached_property
    def opened(self) -> OpenedModel:
        return open_model(self.files, self._prepare)

    def limited_to(self, depth: int) -> "Runtime":
        """A runtime that loads only the first `depth` layers, where that saves loading the rest."""
        is_open = "opened" in vars(self)
        files = None if is_open else first_layers(self.files, depth)
        if files is None:
            return self
        limited = copy.copy(self)
        limited.files = files
        limited.info = replace(self.info, layers=depth)
        return limited

    @property
    def envoy(self) -> Any:
        """The model as nnsight wraps it."""
        return self.opened.envoy

    @property
    def module(self) -> Any:
        """The model as transformers has it. A remote one has no weights."""
        return self.envoy._module

    @property
    def pass_tokens(self) -> int:
        """About how many tokens one forward pass should take."""
        return _CPU_PASS_TOKENS if self.envoy.device.type == "cpu" else _GPU_PASS_TOKENS

    def run(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call `function(envoy, *arguments)` where the weights are."""
        try:
            if self.spec.remote:
                return Host(self.envoy, self.spec, self._remote_commit).run(function, *arguments)
            return function(self.envoy, *arguments)
        except FloatingPointError:
            raise PscError(
                f"The logits of {self.spec.name} are not finite. {OVERFLOW_ADVICE}"
            ) from None

    @cached_property
    def structure(self) -> Structure:
        tokens = self.tokenizer.tokenize(_SELF_CHECK_TEXT)
        self.require_embedded(tokens)
        try:
            return Structure(self.spec, self.module, self.files.shape, tokens, self.run)
        except NotDeployedError:
            if self.spec.revision or not self._remote_commit:
                raise
        # A host may keep a large model running, and have no room for a second copy of it.
        wanted_commit = self._remote_commit
        self._remote_commit = None
        structure = Structure(self.spec, self.module, self.files.shape, tokens, self.run)
        note(
            f"Warning: the host cannot start {self.spec.name} at {wanted_commit:.12}, and does not "
            "say which commit it runs. Outputs record the revision as unpinned."
        )
        return structure

    def require_fit(self, length: int) -> None:
        """Raise if a text of this many tokens is longer than the model's context."""
        context = self.tokenizer.context
        if length > context:
            raise PscError(
                f"A text of {length:,} tokens is longer than the context of {self.spec.name} "
                f"({context:,}). Shorten it."
            )

    def require_embedded(self, tokens: Collection[int]) -> None:
        """Raise for a token without an embedding, which on a GPU would abort the process."""
        vocabulary = self.opened.vocabulary
        for token in (min(tokens, default=0), max(tokens, default=0)):
            if not 0 <= token < vocabulary:
                raise self._not_embedded(int(token), vocabulary)

    def _not_embedded(self, token: int, vocabulary: int) -> PscError:
        beyond = f"is beyond the vocabulary of {self.spec.name}, which embeds {vocabulary:,} tokens"
        if 0 <= token < len(self.tokenizer.tokenizer):
            return PscError(
                f"The token {self.tokenizer.detokenize([token])!r} (id {token}) {beyond}: use the "
                "tokeniser that the model was trained with, or resize its embeddings."
            )
        return PscError(
            f"The token id {token} {beyond}: if a corpus has another model's prompt_ids or "
            "completion_ids, remove those columns."
        )

    def prompt_of(self, request: Request) -> prompts.Prompt:
        """A request, checked, in the form that can be sent to where the weights are."""
        tokens = [int(token) for token in request.tokens]
        if not tokens:
            raise PscError("A request needs at least one token. Start from `model.carrier()`.")
        self.require_fit(len(tokens))
        self.require_embedded(tokens)
        transplants = [self._sendable(given, len(tokens)) for given in request.transplants]
        return {"tokens": tokens, "transplants": transplants}

    def _sendable(self, transplant: Transplant, length: int) -> prompts.Transplant:
        allowed = block_sites(self.info.layers)
        sites = allowed if transplant.sites is None else transplant.sites
        shape = transplant.stream.shape
        if not set(sites) <= set(allowed) or shape != (len(sites), self.info.d_model):
            raise PscError(
                f"A transplant needs a row of {self.info.d_model} values for each of its "
                f"{len(sites)} sites, all from `block_sites`, but has the shape {shape}."
            )
        return {
            "position": range(length)[transplant.position],  # It may count from the end.
            "depths": [site_index(site) // 2 for site in sites],
            "values": torch.tensor(transplant.stream, dtype=torch.float32),
        }
