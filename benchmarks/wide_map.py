"""Streamed ridge at the post's width, at 1 and 10 times the rows, beside the exact solution.

uv run python benchmarks/wide_map.py [ROWS]

The stream has 2,048 planted directions, whose variances fall as a power law. Each fit is a
process of its own.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import psc_core
from measuring import measure
from psc_core.model.sites import sites_of_layers
from psc_core.store.manifest import Manifest
from psc_core.store.writer import StoreOutput

MODEL = psc_core.ModelInfo(name="planted", revision="0", layers=28, d_model=3072, dtype="bfloat16")
SITES = sites_of_layers(range(16, 28), 28)
RANK = 2048
TARGET_WIDTH = 64
SHARD = 250
"""The rows of a shard."""


def latent(rows: Sequence[int]) -> np.ndarray:
    """Return `[rows, RANK]`: the values that a row's stream and its target are both made from."""
    return np.stack([np.random.default_rng(row).standard_normal(RANK, np.float32) for row in rows])


class Planted(psc_core.Autoencoder):
    """A reference is its row's number, and its vector a fixed linear image of that row's latent."""

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        image = np.random.default_rng(1).standard_normal((RANK, TARGET_WIDTH), np.float32)
        return latent(list(map(int, texts))) / np.arange(1, RANK + 1) ** 0.3 @ image

    def decode(self, vectors: np.ndarray, seeds: Sequence[int]) -> list[str]:
        return [str(vector.round(2)) for vector in vectors]

    @staticmethod
    @psc_core.hookimpl
    def register_autoencoders(register: psc_core.Register) -> None:
        register("planted", "For this benchmark.", Planted)


def write_store(path: Path, size: int) -> None:
    generator = np.random.default_rng(0)
    mixing = generator.standard_normal((RANK, len(SITES) * MODEL.d_model), np.float32)
    manifest = Manifest(
        settings={"rows": size}, model=MODEL, sites=SITES, dtype="bfloat16", shards=size // SHARD
    )
    output = StoreOutput(path, manifest)
    for shard in range(manifest.shards):
        numbers = range(shard * SHARD, (shard + 1) * SHARD)
        rows = [
            psc_core.Example(
                id=name,
                document=name,
                group=name,
                split=psc_core.split_of(name, 0.05),
                paragraph=0,
                tokens=[0],
                position=0,
                end=1,
                prompt=name,
                previous=name,
                reference=name,
            )
            for name in map(str, numbers)
        ]
        streams = latent(numbers) / np.sqrt(np.arange(1, RANK + 1, dtype=np.float32)) @ mixing
        streams += 4 * generator.random(streams.shape, np.float32)
        output.write(shard, (rows, streams.reshape(SHARD, len(SITES), -1)))


def fit(store: str, output: str, memory: str) -> None:
    from psc_maps import fit_map

    psc_core.plugins().add("benchmark", Planted)
    fit_map(store, output, autoencoder="planted", folds=1, memory=float(memory))


def main(rows: int = 250) -> None:
    import pyarrow.parquet as pq

    peaks = []
    for size in (rows, 10 * rows):
        with TemporaryDirectory() as temporary:
            store = Path(temporary, "store")
            # In a child, or this process's peak would count as the fit's.
            measure(sys.executable, __file__, "write", store, size)
            # The memory that a fit may use decides which of the two solvers it takes.
            for name, memory in (("exact", 1000), ("streamed", 1e-6)):
                output = store.with_name(f"{name}.safetensors")
                usage = measure(sys.executable, __file__, "fit", store, output, memory)
                losses = pq.read_table(
                    output.with_suffix(".losses.parquet"), filters=[("split", "=", "test")]
                )
                print(
                    f"{size:,} rows, {name}: peak {usage.peak_gb:.2f} GB, {usage.seconds:.0f} s, "
                    f"test loss {np.mean(losses['loss'].to_numpy()):.4f}",
                    flush=True,
                )
                if name == "streamed":
                    peaks.append(usage.peak_gb)
    print(f"Streamed, the peak memory at 10 times the rows: {peaks[1] / peaks[0]:.2f} times")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["write", path, count]:
            write_store(Path(path), int(count))
        case ["fit", *words]:
            fit(*words)
        case arguments:
            main(*map(int, arguments))
