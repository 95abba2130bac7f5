"""Stores and plugins whose right answers are known, and that need no model."""

import zlib

import numpy as np

from psc_core import Autoencoder, Decoder, Example, ModelInfo, Store, all_sites, hookimpl, split_of
from psc_core.store.manifest import Manifest
from psc_core.store.writer import StoreOutput

WIDTH = 6


def vector_of(text):
    return np.random.default_rng(zlib.crc32(text.encode())).standard_normal(WIDTH, np.float32)


class Hashed(Autoencoder):
    """Gives each text a random vector of its own."""

    encoder = "hashed"
    encoded = 0

    def encode(self, texts):
        Hashed.encoded += len(texts)
        return np.stack([vector_of(text) for text in texts])

    def decode(self, vectors, seeds):
        return [" ".join(f"{value:.2f}" for value in vector) for vector in vectors]


class Echo(Decoder):
    """Says the first activation that it is handed, or tries to read what it did not declare."""

    reads = ("activations",)

    def __init__(self, subject, peek: str = ""):
        self.peek = peek

    def decode(self, batch):
        if self.peek:
            getattr(batch, self.peek)
        return [
            f"{row[0, 0]:.0f} {seed}"
            for row, seed in zip(batch.activations, batch.seeds, strict=True)
        ]


class Plugin:
    @hookimpl
    def register_autoencoders(self, register):
        register("hashed", "For tests.", Hashed)

    @hookimpl
    def register_decoders(self, register):
        register("echo", "For tests.", Echo)


def planted_store(path, documents=120, layers=2, d_model=8, noise=0.3, revision="r1", length=3):
    """Each site is a noisy linear image of the reference's vector. `embed[0]` numbers the rows."""
    generator, sites = np.random.default_rng(0), all_sites(layers)
    mixing = generator.standard_normal((len(sites), WIDTH, d_model))
    info = ModelInfo(
        name="planted", revision=revision, layers=layers, d_model=d_model, dtype="float32"
    )
    shards = np.array_split(np.arange(documents), 3)
    manifest = Manifest(
        settings={"r": revision, "n": documents}, model=info, sites=sites, dtype="float32", shards=3
    )
    output = StoreOutput(path, manifest)
    for shard, members in enumerate(shards):
        rows = [
            Example(
                group=f"d{n}",
                id=f"d{n}:{p}",
                document=f"d{n}",
                paragraph=p,
                split=split_of(f"d{n}"),
                position=2 * p,
                end=2 * p + 3,
                reference=f"text {n} {p}",
                prompt=f"prompt {n}",
                previous=f"text {n} {p - 1}" if p else f"prompt {n}",
                tokens=list(range(2 * length + 1)),
                finished=n % 2 == 0,
            )
            for n in members
            for p in range(length)
        ]
        vectors = np.array([vector_of(row.reference) for row in rows]).reshape(-1, WIDTH)
        streams = np.einsum("nw,swd->nsd", vectors, mixing)
        streams += noise * generator.standard_normal(streams.shape)
        streams[:, 0, 0] = [length * n + p for n in members for p in range(length)]
        output.write(shard, (rows, streams.astype(np.float32)))
    return Store(path)
