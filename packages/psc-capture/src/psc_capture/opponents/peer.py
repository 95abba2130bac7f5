"""The peer: another trained model, which reads the visible text in its own tokeniser."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from transformers.activations import NewGELUActivation

from psc_capture.backends.nnsight_model import NnsightModel
from psc_capture.opponents.windows import Windows
from psc_capture.text.encoder import Encoder
from psc_capture.text.literals import Literals
from psc_capture.text.tokenizer import Tokenization
from psc_core import Example, ModelInfo, ModelSpec, PscError, block_sites, kit

USUAL_PEER = "openai-community/gpt2"
PEER_OF_GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
_GPT2_NAME = re.compile(r"gpt-?2(?!\d)", re.IGNORECASE)
_GPT2_SHAPES = {(6, 768), (12, 768), (24, 1024), (36, 1280), (48, 1600)}
_NEXT_LETTER = "A"


def usual_peer(studied: ModelInfo, config: Any | None) -> str:
    """Return a small model of another family. `config` is the studied model's, if it is known."""
    if config is not None:
        is_gpt2 = config.model_type == "gpt2"
    else:
        has_its_shape = (studied.layers, studied.d_model) in _GPT2_SHAPES
        is_gpt2 = has_its_shape or _GPT2_NAME.search(studied.name) is not None
    return PEER_OF_GPT2 if is_gpt2 else USUAL_PEER


class Peer:
    """A trained model that reads examples' text. Making one loads no weights.

    It runs on this machine, on the device that `spec` has for the studied model.
    """

    def __init__(self, name: str, spec: ModelSpec) -> None:
        local = ModelSpec(
            name=name,
            device=spec.device,
            max_memory=spec.max_memory,
            batch_size=spec.batch_size,
            plain=spec.plain,
        )
        self.model = NnsightModel(local, prepare=None if spec.plain else _fuse_gelu)
        runtime = self.model.runtime
        files = runtime.files
        if not files.base.commit and not files.base.local_weights():
            raise PscError(f"{files.base.name} has no weights, so it cannot be the peer.")
        self.info = replace(self.model.info, name=name)
        self.sites = block_sites(self.info.layers)[1:]

        tokenizer = files.tokenizer()
        # The runtime would remark on a missing chat template, which a peer does not use.
        runtime.tokenizer = Tokenization(tokenizer, files.context)
        self._context = files.context
        self._start_tokens = runtime.tokenizer.tokenize(runtime.tokenizer.template.automatic_bos)
        self._carrier = runtime.tokenizer.carrier()
        self._next_letter = tokenizer.backend_tokenizer.token_to_id(_NEXT_LETTER)
        self._literals = Literals(tokenizer)
        self._encoder = Encoder(self._literals)

    def load(self) -> int:
        """Load the weights and check the model. Returns the number of its parameters."""
        kit.require_sites(self.sites, self.model.sites, "The peer")
        return self.model.parameters

    def streams(self, examples: Sequence[Example]) -> kit.Floats:
        """`[examples, sites, d_model]` at the last character before each boundary."""
        windows = Windows(self._context, self._start_tokens)
        for example in examples:
            windows.add(self._tokenize(example.text[: example.seen]) or self._carrier[-1:])
        return self.model.streams(windows.sequences, windows.positions, self.sites)

    def _tokenize(self, text: str) -> list[int]:
        """The tokens of a text as they are when more follows, whatever that really is.

        GPT-2 writes a break as one token at the very end of a text, and as two everywhere else.
        """
        guarded = self._literals.guard(text)
        continued = self._encoder.encode(guarded + _NEXT_LETTER).tokens
        if continued[-1] == self._next_letter:
            return continued[:-1]
        return self._encoder.encode(guarded).tokens


def _fuse_gelu(module: Any) -> None:
    """Replace GPT-2's GELU, which transformers computes in seven steps, with torch's own."""
    for name, part in list(module.named_modules()):
        if type(part) is NewGELUActivation:
            module.set_submodule(name, torch.nn.GELU(approximate="tanh"))
