"""Trains a soft prompt to have the frozen model write the start of the next paragraph.

The constants were chosen on SmolLM2-135M-Instruct, on a validation split.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from psc_core import LanguageModel, Request, Store, all_sites
from psc_core.kit import Floats, Provenance, derive_seed, progress
from psc_maps.autoencoders import remembered
from psc_maps.fit.resume import run_epochs
from psc_maps.map.checkpoint import History
from psc_maps.map.soft_prompt import SoftPrompt, soft_request
from psc_maps.stages import Training

_TOKENS, _BATCH = 23, 32
_MATRIX_RATE, _VECTOR_RATE = 1e-2, 3e-2
_CALIBRATION_ROWS, _VALIDATION_ROWS = 1024, 384

Example = tuple[int, int, np.ndarray]
"""A shard, a row, and the tokens that follow the boundary."""


def train_soft_prompt(
    store: Store, model: LanguageModel, training: Training, resume: Path, wanted: Provenance
) -> tuple[SoftPrompt, History]:
    """The soft prompt of the best validation epoch, and each epoch's cross-entropy per token."""
    train = list(_examples(store, "train"))
    validation = _sample(list(_examples(store, "validation")), _VALIDATION_ROWS)
    torch.manual_seed(training.seed)
    prompt, sample = SoftPrompt(store.model), _sample(train, _CALIBRATION_ROWS)
    texts = [tokens.tolist() for _, _, tokens in sample[:_BATCH]]
    embeddings = model.streams(texts, [range(len(text)) for text in texts], ["embed"])
    prompt.calibrate(_activations(store, sample), embeddings)
    by_rate = [{"params": [prompt.weight]}, {"params": [prompt.mix, prompt.gain, prompt.bias]}]
    optimizer = torch.optim.Adam(by_rate)

    def prepared(examples: list[Example]) -> tuple[torch.Tensor, list[Request]]:
        activations = _activations(store, examples)
        soft = prompt(activations)
        rows = zip(soft.detach().numpy(), activations[:, ::2], examples, strict=True)
        return soft, [soft_request(model, e, stream, one[2].tolist()) for e, stream, one in rows]

    def step(examples: list[Example], done: float) -> float:
        for some, rate in zip(optimizer.param_groups, (_MATRIX_RATE, _VECTOR_RATE), strict=True):
            some["lr"] = rate * (1 - done)
        soft, requests = prepared(examples)
        loss, gradient = model.loss_gradient(requests)
        # Each request's last row is that of the transplanted stream.
        own = torch.from_numpy(gradient).unflatten(0, (len(examples), -1))[:, :-1]
        optimizer.zero_grad()
        soft.backward(own / _tokens(examples))
        torch.nn.utils.clip_grad_norm_(prompt.parameters(), 1)
        optimizer.step()
        return loss

    def epoch(number: int) -> tuple[float, float]:
        order = np.random.default_rng(derive_seed(training.seed, number)).permutation(len(train))
        total = 0.0
        with progress(f"soft prompt, epoch {number + 1}", len(train)) as bar:
            for start in range(0, len(train), _BATCH):
                batch = [train[index] for index in order[start : start + _BATCH]]
                total += step(batch, (number + start / len(train)) / training.soft_prompt)
                bar.advance(len(batch))
        return total / _tokens(train), model.loss(prepared(validation)[1]) / _tokens(validation)

    return prompt, run_epochs(prompt, optimizer, epoch, training.soft_prompt, resume, wanted)


def _examples(store: Store, split: str) -> Iterator[Example]:
    """A paragraph that a document repeats counts once, or loops would be most of the training."""
    for shard in store.shards:
        seen = set()
        for row in (row for row in store.examples(shard) if row["split"] == split):
            if (paragraph := (row["document"], row["reference"])) not in seen:
                seen.add(paragraph)
                # Two more where there are any: the break, which teaches where to stop.
                following = row["tokens"][row["position"] + 1 : row["end"] + 2][:_TOKENS]
                yield shard, row["row"], np.array(following, np.int32)


def _sample(examples: list[Example], size: int) -> list[Example]:
    return [examples[index] for index in remembered(np.arange(len(examples)), size)]


def _activations(store: Store, examples: list[Example]) -> Floats:
    shards, rows, _ = zip(*examples, strict=True)
    return store.read(shards, rows, all_sites(store.model.layers))


def _tokens(examples: list[Example]) -> int:
    return sum(len(tokens) for _, _, tokens in examples)
