"""Counts how often psc says yes where the true answer is known, and prints the manual's table.

Every run goes through capture, the opponents, the cross-validated fit and the database, and its
verdicts are read from the view `findings`.
"""

import argparse
import io
import math
import tempfile
import zlib
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from calibration_cases import CASES, RUNS_OF_A_CORPUS

QUESTIONS = ("readable", "beyond_text", "beyond_peer")


def findings_of_corpus(name: str, seed: int, corpus: int) -> pd.DataFrame:
    """Make one corpus of a case, and return the findings of all its runs."""
    torch.set_num_threads(1)
    draw = np.random.default_rng([zlib.crc32(name.encode()), seed, corpus])
    tables = []
    with tempfile.TemporaryDirectory() as folder, redirect_stderr(io.StringIO()):
        for run, findings in enumerate(CASES[name].runs(Path(folder), draw)):
            tables.append(findings.assign(case=name, run=corpus * RUNS_OF_A_CORPUS + run))
    return pd.concat(tables)


def row_of_table(name: str, findings: pd.DataFrame) -> str:
    verdicts = findings.pivot(index="run", columns="question", values="verdict")
    is_yes = verdicts == "yes"
    is_yes["headline"] = is_yes["beyond_text"] & is_yes["beyond_peer"]
    cells = [CASES[name].title]
    for question in (*QUESTIONS, "headline"):
        share = f"{is_yes[question].mean():.1%}"
        cells.append(f"**{share}**" if question == CASES[name].question else share)
    # A case that psc only ever withholds would pass without having been tested.
    asked = "readable" if CASES[name].question == "readable" else "beyond_text"
    deciding = findings[findings["question"] == asked]
    cells.append(f"{deciding['difference'].mean():+.3f}")
    cells.append(f"{deciding['detectable'].median():.3f}")
    cells.append(f"{(deciding['verdict'] == 'withheld').mean():.1%}")
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES, help="The default is all.")
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--save", type=Path, help="Keep each case's findings in this folder.")
    arguments = parser.parse_args()

    columns = ["Case", *QUESTIONS, "Headline", "Mean difference", "Detectable", "Withheld"]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    corpora = range(math.ceil(arguments.runs / RUNS_OF_A_CORPUS))
    with ProcessPoolExecutor(arguments.jobs, get_context("spawn")) as pool:
        for name in arguments.case or CASES:
            work = partial(findings_of_corpus, name, arguments.seed)
            findings = pd.concat(pool.map(work, corpora))
            if arguments.save:
                arguments.save.mkdir(parents=True, exist_ok=True)
                findings.to_csv(arguments.save / f"{name}.csv", index=False)
            print(row_of_table(name, findings), flush=True)


if __name__ == "__main__":
    main()
