"""Runs a stage in a child process that meets a disaster at a chosen point."""

import errno
import itertools
import multiprocessing
import os
import resource
import signal
import sys

import psc_capture
import psc_eval
import psc_maps
from psc_core import PscError, Workers, decode, plugins
from support.synthetic import Plugin

_children = multiprocessing.get_context("forkserver")
_children.set_forkserver_preload(
    [
        "psc_capture.backends.nnsight_model",
        "psc_maps.fit.pipeline",
        "psc_eval.pipeline",
        "transformers.models.llama.modeling_llama",
        "scipy.stats",
    ]
)


def run_stage(stage, given, folder):
    parts = Workers(part_size=15)
    if stage == "generate":
        psc_capture.generate(
            given["corpus"], given["model"], folder / "out.jsonl", max_new_tokens=4, workers=parts
        )
    elif stage == "capture":
        psc_capture.capture(given["corpus"], given["model"], folder / "out", workers=parts)
    elif stage == "decode":
        decode(
            given["store"],
            "continuation",
            folder / "out.parquet",
            options={"max_new_tokens": 4},
            workers=parts,
        )
    elif stage == "fit":
        training = psc_maps.Training(kind="linear", epochs=2)
        psc_maps.fit_map(
            folder / "store", folder / "out.safetensors", autoencoder="hashed", training=training
        )
    else:
        psc_eval.evaluate(
            given["predictions"], folder / "out.duckdb", scorers=["length", "repetition"]
        )


def start(stage, given, folder, disaster=None, point=0):
    child = _children.Process(target=_child, args=(stage, given, folder, disaster, point))
    child.start()
    return child


def _child(stage, given, folder, disaster, point):
    """Exits with 3 after a clear error. The points are just before and after each file lands."""
    plugins().add("tests", Plugin())
    passed, replace = itertools.count(), os.replace

    def checkpoint():
        if next(passed) == point:
            if disaster == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise OSError(errno.ENOSPC, "No space left on device")

    def landing(*paths):
        checkpoint()
        replace(*paths)
        checkpoint()

    if disaster == "quota":  # The libraries' own writes fail, part of the way through a file.
        resource.setrlimit(resource.RLIMIT_FSIZE, (point, point))
    elif disaster:
        os.replace = landing
    try:
        run_stage(stage, given, folder)
    except PscError:
        sys.exit(3)
