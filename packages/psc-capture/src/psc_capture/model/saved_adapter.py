"""A PEFT adapter that somebody has saved: its base, and how it is put onto that."""

import re
import warnings
from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import Any

import peft
import torch
from transformers.modeling_utils import load_state_dict

from psc_capture.model.source import ADAPTER_CONFIG, Source
from psc_core import PscError
from psc_core.kit import note

_ROUTED = ("XLORA", "POLY", "SHADOW")
"""Methods whose layers need something that PEFT's wrapper computes for each pass."""
_SECOND_COPY = re.compile(r"\.(modules_to_save|original_module|token_adapter)\.")
"""PEFT saves a wrapped or tied embedding under more names than it reads back."""


class SavedAdapter:
    """An adapter that does all its work in its layers, since psc runs the model's own pass."""

    def __init__(self, source: Source) -> None:
        self.source = source
        folder = Path(str(source.file(ADAPTER_CONFIG))).parent
        self._config: Any = peft.PeftConfig.from_pretrained(str(folder))
        fault = self._fault()
        if fault:
            raise PscError(
                f"psc cannot study the adapter {source.name}: {fault}.\n"
                "It takes adapters that change the weights for every token, as LoRA does."
            )

    def _fault(self) -> str | None:
        method = peft.PeftType(self._config.peft_type).value
        if self._config.is_prompt_learning:
            return f"{method} adds virtual tokens, which a text's tokens would not account for"
        if getattr(self._config, "alora_invocation_tokens", None):
            return "an activated LoRA is on or off at a token depending on the rest of the text"
        if method in _ROUTED:
            return f"{method} works only inside PEFT's own wrapper"
        return None

    def find_base(self) -> Source:
        """The weights beside the adapter, as in transformers, or else the model that it names."""
        if self.source.is_folder_with_model:
            return self.source
        if not self._config.base_model_name_or_path:
            raise PscError(
                f"The adapter {self.source.name} does not name its base in {ADAPTER_CONFIG}."
            )
        base = Source(self._config.base_model_name_or_path, self._config.revision)
        if base.file(ADAPTER_CONFIG):
            raise PscError(
                f"The base of the adapter {self.source.name} has an adapter too.\n"
                f"Merge that one into {base.name} with PEFT's merge_and_unload."
            )
        return base

    @property
    def layers(self) -> int | None:
        """The model's depth, if the adapter repeats some of its layers."""
        spans = getattr(self._config, "layer_replication", None)
        return sum(end - start for start, end in spans) if spans else None

    @cached_property
    def _weights_file(self) -> str:
        for name in ("adapter_model.safetensors", "adapter_model.bin"):
            file = self.source.file(name)
            if file:
                return file
        raise PscError(f"The adapter {self.source.name} has no weights.")

    @cached_property
    def _shapes(self) -> dict[str, torch.Size]:
        weights = load_state_dict(self._weights_file, map_location="meta")
        return {name: tensor.shape for name, tensor in weights.items()}

    @property
    def is_multimodal(self) -> bool:
        """Whether it was trained on a whole multimodal model, and not on its text model alone."""
        return any(".language_model." in name for name in self._shapes)

    def vocabulary(self, module: Any, tokenizer_size: int) -> int:
        """How many rows the embedding needs, by the adapter's weights or else its tokeniser."""
        embedding, head = module.get_input_embeddings(), module.get_output_embeddings()
        saved_rows = self._saved_rows(module, embedding) or self._saved_rows(module, head)
        return saved_rows or max(tokenizer_size, embedding.num_embeddings)

    def _saved_rows(self, module: Any, layer: torch.nn.Module) -> int | None:
        """The vocabulary of the embedding or the head, if the adapter holds its whole matrix."""
        names = [path.rpartition(".")[2] for path, part in module.named_modules() if part is layer]
        for key, shape in self._shapes.items():
            if any(re.search(rf"\.{name}\.(\w+\.)?base_layer\.weight$", key) for name in names):
                return shape[0]
            if any(key.endswith(f".{name}.weight") for name in names):
                return shape[0]
        return None

    def resize_embeddings(self, module: Any, vocabulary: int) -> None:
        """Resize the embedding and the head. As in PEFT, new rows start at the others' mean."""
        old_size = module.get_input_embeddings().num_embeddings
        if vocabulary == old_size:
            return
        module.resize_token_embeddings(vocabulary, mean_resizing=False)
        if vocabulary < old_size:
            return
        head = module.get_output_embeddings()
        for rows in (module.get_input_embeddings().weight, head.weight, head.bias):
            if rows is not None:
                rows.data[old_size:] = rows.data[:old_size].mean(0, dtype=torch.float32)
        unsaved = self._unsaved_matrices(module)
        if unsaved:
            note(
                f"The adapter {self.source.name} has no rows of the {' or the '.join(unsaved)} for "
                f"its {vocabulary - old_size:,} new tokens. As in PEFT, they get the others' mean."
            )

    def _unsaved_matrices(self, module: Any) -> list[str]:
        embedding, head = module.get_input_embeddings(), module.get_output_embeddings()
        has_some_rows = any("trainable_tokens" in name for name in self._shapes)
        unsaved = []
        if not (self._saved_rows(module, embedding) or has_some_rows):
            unsaved.append("embedding")
        if not (self._saved_rows(module, head) or head.weight is embedding.weight):
            unsaved.append("head")
        return unsaved

    def attach(self, module: Any) -> None:
        """Put the adapter's layers into the model. Merged, bfloat16 would round them away."""
        config = deepcopy(self._config)
        config.inference_mode = True
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*adapter keys")
            wrapper = peft.PeftModel(module, config)
            try:
                # Unlike `from_pretrained`, this tells which weights it could not place.
                report = wrapper.load_adapter(
                    str(Path(self._weights_file).parent),
                    "default",
                    torch_device="cpu",
                    key_mapping=getattr(module, "_checkpoint_conversion_mapping", None),
                    # PEFT places a model anew if it is on the CPU, and would choose a GPU for it.
                    device_map={"": "cpu"},
                )
            except RuntimeError as error:
                if "size mismatch" not in str(error):
                    raise
                raise self._misfit(str(error).splitlines()[1].strip()) from error
            except KeyError as error:
                raise self._misfit(f"it is missing {error}") from error
        if report.missing_keys:
            raise self._misfit(f"it is missing {report.missing_keys[0]}")
        unplaced = [key for key in report.unexpected_keys if not _SECOND_COPY.search(key)]
        if unplaced:
            raise self._misfit(f"there is no place for {unplaced[0]}")

    def _misfit(self, reason: str) -> PscError:
        return PscError(
            f"The adapter {self.source.name} does not fit its base: {reason.rstrip('.')}.\n"
            f"Check base_model_name_or_path in its {ADAPTER_CONFIG}."
        )
