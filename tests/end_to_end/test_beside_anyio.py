"""psc shares a process with libraries that use anyio, such as Inspect."""

import subprocess
import sys

import pytest

PROGRAM = """
import sys
import nnsight  # A researcher may have imported it before psc.
import psc_core

psc_core.load_model(sys.argv[1]).info

import anyio

anyio.run(anyio.sleep, 0)
"""


@pytest.mark.slow
def test_anyio_starts_after_a_model_has_been_loaded(llama):
    run = subprocess.run([sys.executable, "-c", PROGRAM, llama], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
