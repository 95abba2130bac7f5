"""A study that the release's own code left half done is finished by today's."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.manual import ROOT
from support.tables import rows_of

RELEASE = "4acda62"
STUDY = """
model = '{model}'
corpus = '{corpus}'
capture = {{ held_out = 0.2, part_size = 10 }}
decode.part_size = 4
sampling.max_new_tokens = 4
eval.scorers = ["rouge"]
maps.map = {{ autoencoder = "nearest-paragraph", options.paragraphs = 50 }}

[decoders]
blank = {{}}
map = {{ map = "map" }}
cheat-1 = {{ decoder = "cheat", options.k = 1 }}
"""
HALVES = """
import shutil, psc_capture, psc_cli, psc_core
from psc_core import Workers
assert psc_core.__file__.startswith({source!r})

psc_cli.run_study("s.toml", "whole")
half = Workers(shard=(0, 2), part_size=10)
psc_capture.capture({corpus!r}, {model!r}, "early/activations", held_out=0.2, workers=half)
psc_capture.generate({corpus!r}, {model!r}, "half.jsonl", max_new_tokens=4, workers=half)
psc_capture.generate({corpus!r}, {model!r}, "whole.jsonl", max_new_tokens=4)
shutil.copytree("whole", "late", ignore=shutil.ignore_patterns("cheat-1.*", "re*"))
psc_core.decode(
    "late/activations", "cheat", "late/predictions/cheat-1.parquet",
    options=dict(k=1, max_new_tokens=4), workers=Workers(shard=(0, 2), part_size=4),
)
"""


@pytest.mark.slow
def test_what_the_release_began_ends_as_it_would_have(psc, tmp_path, llama, corpus):
    archive = subprocess.run(["git", "archive", RELEASE, "packages"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    subprocess.run(["tar", "x"], input=archive.stdout, check=True)
    given = {"model": llama, "corpus": str(corpus)}
    Path("s.toml").write_text(STUDY.format(**given))
    sources = os.pathsep.join(map(str, tmp_path.glob("packages/*/src")))
    script = HALVES.format(source=str(tmp_path), **given)
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": sources}, check=True
    )

    def stamps():
        kept = (
            "early/activations/0*",
            "late/maps/map.s*",
            "late/predictions/[bm]*",
            "whole/pre*/[!.]*",
        )
        return {file: file.stat().st_mtime_ns for pattern in kept for file in Path().glob(pattern)}

    def guesses(file):
        return [(row["example"], row["text"]) for row in rows_of(file)]

    before = stamps()
    for folder in ("whole", "early", "late"):
        psc("run", "s.toml", "-o", folder)
        assert not list(Path(folder).rglob("*.lock"))
        for file in Path("whole/predictions").glob("*.parquet"):
            # A map that the release had not begun is cross-validated, and so guesses otherwise.
            if (folder, file.stem) != ("early", "map"):
                assert guesses(Path(folder, "predictions", file.name)) == guesses(file)
    assert len(before) == 10
    assert before.items() <= stamps().items()
    psc(
        "generate",
        corpus,
        "-m",
        llama,
        "-o",
        "half.jsonl",
        "--max-new-tokens",
        4,
        "--part-size",
        10,
    )
    completions = [[row["completion"] for row in rows_of(f"{n}.jsonl")] for n in ("half", "whole")]
    assert completions[0] == completions[1]
