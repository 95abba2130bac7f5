"""Trains a soft prompt, and perhaps an adapter, to have the model write the next unit's start.

The constants were chosen on SmolLM2-135M-Instruct, on a validation split.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from psc_core import Lessons, Request
from psc_core.kit import Split, derive_seed, progress
from psc_maps.autoencoders import remembered
from psc_maps.fit.resume import run_epochs
from psc_maps.map.checkpoint import History, as_arrays
from psc_maps.map.soft_prompt import Prompt

_BATCH = 32
_MATRIX_RATE, _VECTOR_RATE = 1e-2, 3e-2
_CALIBRATION_ROWS, _VALIDATION_ROWS = 1024, 384


@dataclass(frozen=True, kw_only=True)
class Course:
    epochs: int
    tokens: int = 23
    """How much of each unit is learnt."""
    adapter_rate: float = 0
    """The learning rate of the model's adapter. Without one, the model stays as it is."""
    round_size: int | None = None
    """The most examples between two validations and saves. By default, an epoch's."""


def distinct(split: Split) -> np.ndarray:
    """A unit that a document repeats counts once, or loops would be most of the training."""
    return np.flatnonzero(np.logical_not(split.repeats))


def train_prompt(lessons: Lessons, model: Any, prompt: Prompt, course: Course) -> History:
    """Leaves the weights of the best validation round. Returns each round's loss per token."""
    train, validation = distinct(lessons.train), distinct(lessons.validation)
    sample = remembered(train, _CALIBRATION_ROWS)
    texts = [lessons.train.following(index)[: course.tokens] for index in sample[:_BATCH]]
    embeddings = model.streams(texts, [range(len(text)) for text in texts], ["embed"])
    prompt.calibrate(lessons.train.batch(sample), embeddings)
    trainer = _Trainer(model, prompt, course)
    rounds = -(-len(train) // (course.round_size or len(train)))
    total, word = course.epochs * rounds, "round" if rounds > 1 else "epoch"

    def run(number: int) -> tuple[float, float]:
        generator = np.random.default_rng(derive_seed(lessons.seed, number // rounds))
        own = np.array_split(generator.permutation(train), rounds)[number % rounds]
        sums = np.zeros(2)
        with progress(f"training, {word} {number + 1} of {total}", len(own)) as bar:
            for start in range(0, len(own), _BATCH):
                batch = own[start : start + _BATCH]
                sums += trainer.step(lessons.train, batch, (number + start / len(own)) / total)
                bar.advance(len(batch))
        _, requests = trainer.prepare(lessons.validation, remembered(validation, _VALIDATION_ROWS))
        return sums[0] / sums[1], model.loss(requests) / _tokens(requests)

    history = run_epochs(trainer.network, trainer.optimizer, run, total, lessons.progress, word)
    trainer.hand_weights_over()
    return history


class _Trainer:
    def __init__(self, model: Any, prompt: Prompt, course: Course) -> None:
        self._model, self._prompt, self._course = model, prompt, course
        initial = model.adapter_weights() if course.adapter_rate else {}
        self._adapter = {name: torch.nn.Parameter(torch.tensor(w)) for name, w in initial.items()}
        vectors = [one for name, one in prompt.named_parameters() if name != "weight"]
        groups = [[prompt.weight], vectors, list(self._adapter.values())][: 2 + bool(initial)]
        self.optimizer = torch.optim.Adam([{"params": group} for group in groups])
        self.network: torch.nn.Module = prompt
        if initial:
            self.network = torch.nn.ModuleList([prompt, torch.nn.ParameterList(groups[2])])

    def hand_weights_over(self) -> None:
        if self._adapter:
            self._model.set_adapter(as_arrays(self._adapter))

    def prepare(self, split: Split, indices: np.ndarray) -> tuple[torch.Tensor, list[Request]]:
        """Sorted by length, so that the model's passes hold little padding."""
        self.hand_weights_over()
        texts = {index: split.following(index)[: self._course.tokens] for index in indices}
        order = sorted(texts, key=lambda index: len(texts[index]))
        return self._prompt.requests(self._model, split.batch(order), [texts[n] for n in order])

    def step(self, split: Split, indices: np.ndarray, done: float) -> tuple[float, int]:
        """Returns the summed loss, and its tokens."""
        rates = _MATRIX_RATE, _VECTOR_RATE, self._course.adapter_rate
        for group, rate in zip(self.optimizer.param_groups, rates, strict=False):
            group["lr"] = rate * (1 - done)
        soft, requests = self.prepare(split, indices)
        halves = requests[: len(requests) // 2], requests[len(requests) // 2 :]
        losses, found = zip(*(self._model.loss_gradient(one) for one in halves if one), strict=True)
        # A request's rows beyond its embeddings are those of the transplanted stream.
        gradient = torch.from_numpy(np.concatenate(found)).unflatten(0, (len(requests), -1))
        self.optimizer.zero_grad()
        soft.backward(gradient[:, : soft.shape[1]] / _tokens(requests))
        for name, own in (self._model.adapter_gradient() if self._adapter else {}).items():
            self._adapter[name].grad = torch.from_numpy(own) / _tokens(requests)
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1)
        self.optimizer.step()
        return sum(losses), _tokens(requests)


def _tokens(requests: list[Request]) -> int:
    return sum(request.written for request in requests)
