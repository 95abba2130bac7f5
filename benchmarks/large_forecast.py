"""The peak memory of a forecast on 100,000 examples of 2,048 numbers a layer, with every reader.

uv run python benchmarks/large_forecast.py [EXAMPLES]
"""

import random
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import psc_core
from measuring import measure, psc
from psc_core import kit

MODEL = psc_core.ModelInfo(name="planted", revision="0", layers=2, d_model=2048, dtype="bfloat16")
UNITS, SHARD = 50, 2500


def write_store(path: Path, size: int) -> None:
    """Each document has 50 of a shard's 100 sentences, which keeps the encoder's work short."""
    draw, generator = random.Random(0), np.random.default_rng(0)
    sites = psc_core.block_sites(MODEL.layers)
    manifest = kit.Manifest(settings={}, model=MODEL, sites=sites, shards=size // SHARD)
    output = kit.StoreOutput(path, manifest)
    for shard in range(manifest.shards):
        words = [f"{draw.getrandbits(16):x}" for _ in range(1200)]
        pool = [" ".join(words[start : start + 12]) + ". " for start in range(0, 1200, 12)]
        rows = []
        for number in range(SHARD // UNITS):
            name, units = f"{shard}-{number}", draw.sample(pool, UNITS + 1)
            document = psc_core.Document(id=name, prompt=units[0].strip())
            seen = np.cumsum(list(map(len, units))).tolist()
            boundaries = [
                psc_core.Boundary(20 * n + 19, 20 * n + 40, unit.strip(), seen=seen[n])
                for n, unit in enumerate(units[1:])
            ]
            tokens = psc_core.TokenizedDocument(
                [0] * 20 * len(units), boundaries, text="".join(units)
            )
            rows += kit.examples_of(document, tokens, psc_core.split_of(name))
        shape = SHARD, len(sites), MODEL.d_model
        output.write(shard, (rows, generator.standard_normal(shape, np.float32)))


def main(size: int) -> None:
    with TemporaryDirectory() as folder:
        # In a child, or this process's peak would count as the fit's.
        measure(sys.executable, __file__, "write", f"{folder}/store", size)
        used = psc("forecast", f"{folder}/store", "--target", "last", "-o", f"{folder}/out")
    print(f"{size:,} examples: peak {used.peak_gb:.2f} GB, {used.seconds:.0f} s")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["write", path, count]:
            write_store(Path(path), int(count))
        case given:
            main(int(given[0]) if given else 100_000)
