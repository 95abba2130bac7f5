"""The streaming fit at the post's width, on a planted map, at 1 and 10 times the rows.

uv run python benchmarks/wide_map.py [ROWS]

Each fit is a process of its own, in which Linux allows less memory than the larger store takes.
"""

import resource
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import psc_core
from measuring import measure
from psc_core.contracts.sites import sites_of_layers
from psc_core.formats.store import Manifest
from psc_core.formats.store_writer import StoreOutput

MODEL = psc_core.ModelInfo(name="planted", revision="0", layers=28, d_model=3072, dtype="bfloat16")
SITES = sites_of_layers(range(16, 28), 28)
RANK, TARGETS, SHARD, EPOCHS = 32, 64, 250, 2
ALLOWED_BYTES = 3_200_000_000


def latent(rows: Sequence[int]) -> np.ndarray:
    return np.stack([np.random.default_rng(row).standard_normal(RANK, np.float32) for row in rows])


class Planted(psc_core.Autoencoder):
    """A reference is its row's number, and its vector a fixed linear image of that row's latent."""

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        image = np.random.default_rng(1).standard_normal((RANK, TARGETS), np.float32)
        return latent(list(map(int, texts))) @ image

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
            dict.fromkeys(("example", "document", "reference"), str(n))
            | {"split": psc_core.split_of(str(n), 0.05)}
            for n in numbers
        ]
        streams = latent(numbers) @ mixing
        streams += 4 * generator.random(streams.shape, np.float32)
        output.write(shard, (rows, streams.reshape(SHARD, len(SITES), -1)))


def fit(folder: Path) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (ALLOWED_BYTES, ALLOWED_BYTES))
    from psc_maps import Training, fit_map

    psc_core.plugins().add("benchmark", Planted)
    training = Training(kind="linear", epochs=EPOCHS, batch_size=128)
    fit_map(folder / "store", folder / "map.safetensors", autoencoder="planted", training=training)


def main(rows: int) -> None:
    import pyarrow.parquet as pq

    peaks = []
    for size in (rows, 10 * rows):
        with TemporaryDirectory() as temporary:
            folder = Path(temporary)
            # In a child, or this process's peak would count as the fit's.
            measure(sys.executable, __file__, "write", folder / "store", size)
            on_disk = sum(file.stat().st_size for file in (folder / "store").iterdir())
            used = measure(sys.executable, __file__, "fit", folder)
            losses = pq.read_table(folder / "map.losses.parquet", filters=[("split", "=", "test")])
        peaks.append(used.peak_gb)
        print(
            f"{size:,} rows, {on_disk / 1e9:.1f} GB on disk, {ALLOWED_BYTES / 1e9:.1f} GB allowed: "
            f"peak {used.peak_gb:.2f} GB, {used.seconds:.0f} s for {EPOCHS} epochs, "
            f"test R2 {1 - np.mean(losses['loss'].to_numpy()):.3f}"
        )
    print(f"Peak memory at 10 times the rows: {peaks[1] / peaks[0]:.2f} times")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["write", path, count]:
            write_store(Path(path), int(count))
        case ["fit", path]:
            fit(Path(path))
        case given:
            main(int(given[0]) if given else 2500)
