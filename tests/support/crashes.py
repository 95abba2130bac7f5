"""Runs a job in a child process that meets a disaster at a chosen point.

A job is a stage, or an output class that is handed made-up parts.
"""

import errno
import itertools
import multiprocessing
import os
import resource
import signal
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import pyarrow as pa

import psc_capture
import psc_eval
import psc_maps
from psc_core import PscError, Workers, decode, plugins
from psc_core.io.provenance import Provenance
from psc_core.io.table_writer import TableOutput
from psc_core.stages.parts import run_parts
from psc_core.text import languages
from psc_maps.rollouts.settings import Resample
from psc_maps.stages.resample import ResamplePlan
from support import synthetic

CLEAR_ERROR = 3
"""The exit status of a child that has met a `PscError`."""
_WORKERS = Workers(part_size=15)
_children = multiprocessing.get_context("forkserver")
_children.set_forkserver_preload(["support.warm_start"])


@dataclass(frozen=True)
class Inputs:
    model: str
    corpus: Path
    predictions: Path


def _write_numbers(path):
    provenance = Provenance(format="numbers", settings={})
    output = TableOutput(path, pa.schema({"id": pa.int64()}), provenance, part_size=15)
    run_parts("numbers", lambda part: [{"id": number} for number in part], range(40), 40, output)


def run_job(job, inputs, folder):
    """Write `folder/out`, with a suffix if it is a file. The folder has a `store` to read."""
    if job == "jsonl table":
        _write_numbers(folder / "out.jsonl")
    elif job == "parquet table":
        _write_numbers(folder / "out.parquet")
    elif job == "store":
        synthetic.planted_store(folder / "out", documents=9)
    elif job == "generate":
        output = folder / "out.jsonl"
        psc_capture.generate(
            inputs.corpus, inputs.model, output, max_new_tokens=4, workers=_WORKERS
        )
    elif job == "capture":
        psc_capture.capture(inputs.corpus, inputs.model, folder / "out", workers=_WORKERS)
    elif job == "decode":
        output, options = folder / "out.parquet", {"max_new_tokens": 4}
        decode(folder / "store", "continuation", output, options=options, workers=_WORKERS)
    elif job == "resample":
        settings = {"samples": 3, "limit": 3, "max_new_tokens": 3, "workers": _WORKERS}
        ResamplePlan(Resample(folder / "store", "matches:e", folder / "out", **settings)).execute()
    elif job == "fit":
        training = psc_maps.Training(kind="linear", epochs=2)
        output = folder / "out.safetensors"
        psc_maps.fit_map(folder / "store", output, autoencoder="hashed", training=training)
    else:
        scorers = ["length", "repetition"]
        psc_eval.evaluate(inputs.predictions, folder / "out.duckdb", scorers=scorers)


def start(job, inputs, folder, disaster=None, point=0):
    """`point` counts the moments before and after each file lands. For a quota it is in bytes."""
    child = _children.Process(target=_child, args=(job, inputs, folder, disaster, point))
    # The process that forks the children starts with the first, and does not inherit `sys.path`.
    with patch.dict(os.environ, PYTHONPATH=str(Path(__file__).parents[1])):
        child.start()
    return child


def _child(job, inputs, folder, disaster, point):
    plugins().add("tests", synthetic.Plugin())
    points, replace = itertools.count(), os.replace

    def pass_point():
        if next(points) != point:
            return
        if disaster == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        raise OSError(errno.ENOSPC, "No space left on device")

    def replace_between_points(*paths):
        pass_point()
        replace(*paths)
        pass_point()

    if disaster == "quota from the start":
        languages._identifier.cache_clear()  # Loading it writes a temporary file.
    if disaster in ("quota", "quota from the start"):  # Writes fail part of the way through a file.
        sys.dont_write_bytecode = True  # Python would keep a .pyc that is cut short.
        resource.setrlimit(resource.RLIMIT_FSIZE, (point, point))
    elif disaster:
        os.replace = replace_between_points
    try:
        run_job(job, inputs, folder)
    except PscError:
        sys.exit(CLEAR_ERROR)
