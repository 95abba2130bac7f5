"""Trains a soft prompt, and perhaps an adapter, to have the model write the next unit's start.

The constants were chosen on SmolLM2-135M-Instruct, on a validation split.
"""

import math
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch

from psc_core import Adapted, LanguageModel, Lessons, Request
from psc_core.internal import History, Split
from psc_core.kit import derive_seed, progress
from psc_maps.features.sampling import subsample_evenly
from psc_maps.fit.epochs import EpochLosses, run_epochs
from psc_maps.map.soft_prompt import Prompt
from psc_maps.map.tensors import as_arrays

_BATCH_SIZE = 32
_MATRIX_LEARNING_RATE = 1e-2
_VECTOR_LEARNING_RATE = 3e-2
_CALIBRATION_EXAMPLES = 1024
_VALIDATION_EXAMPLES = 384


@dataclass(frozen=True, kw_only=True)
class PromptTrainingConfig:
    epochs: int
    tokens: int = 23
    """How many tokens of each unit are learnt."""
    adapter_learning_rate: float = 0
    """With 0, the model has no adapter and stays as it is."""
    round_size: int | None = None
    """The most examples between two validations and saves. By default, a round is an epoch."""


def unrepeated(split: Split) -> np.ndarray:
    """Return the examples that copy no earlier unit. Else loops would be most of the training."""
    return np.flatnonzero(np.logical_not(split.repeats))


def train_prompt(
    lessons: Lessons, model: LanguageModel, prompt: Prompt, config: PromptTrainingConfig
) -> History:
    """Leave the weights of the best validation round, and return each round's loss per token."""
    train = unrepeated(lessons.train)
    validation = subsample_evenly(unrepeated(lessons.validation), _VALIDATION_EXAMPLES)
    _calibrate(prompt, model, lessons.train, config.tokens)
    trainer = _Trainer(model, prompt, config)
    rounds_per_epoch = math.ceil(len(train) / (config.round_size or len(train)))
    rounds = config.epochs * rounds_per_epoch
    noun = "round" if rounds_per_epoch > 1 else "epoch"

    def examples_of(number: int) -> np.ndarray:
        epoch, round_of_epoch = divmod(number, rounds_per_epoch)
        generator = np.random.default_rng(derive_seed(lessons.seed, epoch))
        return np.array_split(generator.permutation(train), rounds_per_epoch)[round_of_epoch]

    def run_round(number: int) -> EpochLosses:
        examples = examples_of(number)
        total_loss = 0.0
        total_tokens = 0
        for start in range(0, len(examples), _BATCH_SIZE):
            batch = examples[start : start + _BATCH_SIZE]
            share_done = (number + start / len(examples)) / rounds
            loss, tokens = trainer.step(lessons.train, batch, share_done)
            total_loss += loss
            total_tokens += tokens
            bar.advance(len(batch))
        validation_loss = trainer.loss_per_token(lessons.validation, validation)
        return EpochLosses(total_loss / total_tokens, validation_loss)

    examples_done = sum(len(examples_of(number)) for number in range(len(lessons.progress.history)))
    with progress("training", config.epochs * len(train), examples_done) as bar:
        history = run_epochs(
            trainer.network, trainer.optimizer, run_round, rounds, lessons.progress, noun
        )
    trainer.send_adapter_to_model()
    return history


def _calibrate(prompt: Prompt, model: LanguageModel, split: Split, tokens: int) -> None:
    sample = subsample_evenly(unrepeated(split), _CALIBRATION_EXAMPLES)
    units = [split.following(index)[:tokens] for index in sample[:_BATCH_SIZE]]
    positions = [range(len(unit)) for unit in units]
    prompt.calibrate(split.batch(sample), model.streams(units, positions, ["embed"]))


class _Trainer:
    """Holds the weights and the optimiser. The model gives only losses and gradients."""

    def __init__(self, model: LanguageModel, prompt: Prompt, config: PromptTrainingConfig) -> None:
        self._model = model
        self._adapted = cast(Adapted, model)
        """The same model, where the config says that it has an adapter."""
        self._prompt = prompt
        self._tokens = config.tokens
        self._adapter: dict[str, torch.nn.Parameter] = {}
        if config.adapter_learning_rate:
            for name, weights in self._adapted.adapter_weights().items():
                self._adapter[name] = torch.nn.Parameter(torch.tensor(weights))

        vectors = [parameter for name, parameter in prompt.named_parameters() if name != "weight"]
        groups = [[prompt.weight], vectors]
        self._learning_rates = [_MATRIX_LEARNING_RATE, _VECTOR_LEARNING_RATE]
        self.network: torch.nn.Module = prompt
        if self._adapter:
            matrices = list(self._adapter.values())
            groups.append(matrices)
            self._learning_rates.append(config.adapter_learning_rate)
            self.network = torch.nn.ModuleList([prompt, torch.nn.ParameterList(matrices)])
        self.optimizer = torch.optim.Adam([{"params": group} for group in groups])

    def send_adapter_to_model(self) -> None:
        if self._adapter:
            self._adapted.set_adapter(as_arrays(self._adapter))

    def loss_per_token(self, split: Split, indices: np.ndarray) -> float:
        _, requests = self._prepare(split, indices)
        return self._model.loss(requests) / _count_tokens(requests)

    def step(self, split: Split, indices: np.ndarray, share_done: float) -> tuple[float, int]:
        """Learn from one batch, and return its summed loss and its number of tokens."""
        for group, rate in zip(self.optimizer.param_groups, self._learning_rates, strict=True):
            group["lr"] = rate * (1 - share_done)
        embeddings, requests = self._prepare(split, indices)
        tokens = _count_tokens(requests)

        # The shorter half and the longer half go apart, so that each holds little padding.
        middle = len(requests) // 2
        total_loss = 0.0
        gradients = []
        for half in (requests[:middle], requests[middle:]):
            if half:
                loss, gradient_of_half = self._model.loss_gradient(half)
                total_loss += loss
                gradients.append(gradient_of_half)
        gradient = torch.from_numpy(np.concatenate(gradients)).unflatten(0, (len(requests), -1))

        self.optimizer.zero_grad()
        # A request's rows beyond its embeddings are those of the transplanted stream.
        embeddings.backward(gradient[:, : embeddings.shape[1]] / tokens)
        if self._adapter:
            for name, adapter_gradient in self._adapted.adapter_gradient().items():
                self._adapter[name].grad = torch.from_numpy(adapter_gradient) / tokens
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1)
        self.optimizer.step()
        return total_loss, tokens

    def _prepare(self, split: Split, indices: np.ndarray) -> tuple[torch.Tensor, list[Request]]:
        """Return the examples' soft embeddings and their requests, sorted by length."""
        self.send_adapter_to_model()
        units = {index: split.following(index)[: self._tokens] for index in indices}
        order = sorted(units, key=lambda index: len(units[index]))
        batch = split.batch(order)
        return self._prompt.requests(self._model, batch, [units[index] for index in order])


def _count_tokens(requests: list[Request]) -> int:
    return sum(request.written for request in requests)
