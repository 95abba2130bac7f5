"""Stores whose labels are known to stand in the text, in the activations, or nowhere."""

import random
from dataclasses import replace

import numpy as np
import pyarrow as pa

from psc_core import Example, ModelInfo, Store, block_sites, split_of
from psc_core.store.manifest import Manifest
from psc_core.store.writer import StoreOutput
from support.tiny import WORDS

LABELS = pa.schema(
    dict.fromkeys(("coin", "said", "hidden"), pa.bool_())
    | {"size": pa.float64(), "colour": pa.string(), "topic": pa.string()}
)
COLOURS = ("blue", "green", "red")


def labelled_store(
    path, groups=150, samples=2, units=3, seed=0, width=12, held_out=0.25, model="", cut_off=False
):
    """`said` is in the prompt. `hidden`, `size` and `colour` are in mlp.1 alone. `coin` is nowhere.

    Every group has its own place in the stream, which a reader could learn by heart. Another
    `model` has the same text, and streams that hold no label. With `cut_off`, the last unit of
    every response is cut short.
    """
    words, labels = random.Random(seed), np.random.default_rng(seed)
    noise, sites = np.random.default_rng([seed, len(model) + 1]), block_sites(3)
    info = ModelInfo(name="planted", revision=f"r{model}", layers=3, d_model=width, dtype="float32")
    settings = {"seed": seed, "groups": groups, "held_out": held_out, "model": model}
    shards = np.array_split(np.arange(groups), 2 + groups // 500)
    manifest = Manifest(
        settings=settings, model=info, sites=sites, shards=len(shards), labels=LABELS.names
    )
    output = StoreOutput(path, manifest, labels=LABELS)
    for shard, members in enumerate(shards):
        rows, streams = [], []
        for group in members:
            coin, said, hidden = map(bool, labels.random(3) < 0.5)
            size, colour = labels.normal(), labels.integers(3)
            group_labels = {"coin": coin, "said": said, "hidden": hidden, "size": size}
            group_labels |= {"colour": COLOURS[colour], "topic": "ab"[group % 2]}
            prompt = f"{'Sing' if said else 'Talk'} of {' '.join(words.choices(WORDS, k=4))}."
            place = noise.standard_normal((len(sites), width))
            if not model:
                place[2, :5] += 5 * np.array([hidden, size, *np.eye(3)[colour]])
            for sample in range(samples):
                texts = [" ".join(words.choices(WORDS, k=5)) + "." for _ in range(units)]
                rows += document(f"g{seed}-{group}", sample, prompt, texts, group_labels, held_out)
                if cut_off:
                    rows[-units:] = cut_short(rows[-units:])
                streams.append(place + 0.5 * noise.standard_normal((units, *place.shape)))
        output.write(shard, (rows, np.concatenate(streams).astype(np.float32)))
    return Store(path)


def cut_short(examples):
    *whole, last = (replace(example, finished=False) for example in examples)
    return [*whole, replace(last, cut_unit=True)]


def document(group, sample, prompt, texts, labels, held_out):
    whole, tokens = "\n\n".join([prompt, *texts]), list(range(7 * len(texts) + 7))
    for index, text in enumerate(texts):
        yield Example(
            id=f"{group}~{sample}:{index}",
            document=f"{group}~{sample}",
            group=group,
            paragraph=index,
            split=split_of(group, held_out),
            position=7 * index + 6,
            end=7 * index + 13,
            reference=text,
            prompt=prompt,
            previous=[prompt, *texts][index],
            tokens=tokens,
            finished=True,
            text=whole,
            seen=len("\n\n".join([prompt, *texts[:index]])) + 2,
            labels=labels,
        )
