"""Starts the workbench, and ends it."""

import atexit
import gc
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from psc_core import Explorer, ModelSpec, internal, kit
from psc_eval.settings import QUICK_MODEL, Serve
from psc_eval.workbench.guard import Guard, new_token
from psc_eval.workbench.listener import HOST, claim_port, listening
from psc_eval.workbench.offer import Offer
from psc_eval.workbench.routes import build_app
from psc_eval.workbench.saver import read_exploration, require_writable
from psc_eval.workbench.workbench import Workbench

_USUAL_UNIT = "sentence"
_SIGNALS_TO_END = ("SIGTERM", "SIGHUP")
"""Besides Ctrl-C. The second comes when a terminal or an ssh connection closes."""


class Served(NamedTuple):
    address: str
    workbench: Workbench


def serve_until_interrupted(settings: Serve) -> Path | None:
    """Serve, with this thread as the worker, so that Ctrl-C ends even a long pass at once.

    Returns the folder of what was explored, if anything was.
    """
    atexit.register(gc.freeze)  # Else Python ends by searching torch's objects for two seconds.
    with _signals_as_interruptions(), serving(settings) as (address, workbench):
        with suppress(KeyboardInterrupt):
            kit.note("Open this address in your browser. Ctrl-C ends the workbench.")
            print(address, flush=True)
            workbench.worker.run()
    folder = workbench.saver.folder
    if folder:
        command = internal.command_line("serve", replace(settings, resume=folder))
        kit.note(f"\nWhat you explored is in {folder}. To go on with it, run:\n{command}")
    return folder


@contextmanager
def serving(settings: Serve) -> Iterator[Served]:
    """Load the model, and answer requests until the block ends. The caller runs the worker."""
    require_writable(Path(settings.output))
    with claim_port(settings.port) as port:
        explorer = _open_explorer(settings)
        with kit.progress("Loading the model", None):
            explorer.warm_up()
            offer = Offer(explorer, settings.decoders)
        for note in explorer.overview.notes:
            kit.note(note)
        workbench = Workbench(explorer, offer, Path(settings.output))
        workbench.saver.save()  # A resumed exploration can be downloaded at once.
        token = new_token()
        address = f"http://{HOST}:{port.getsockname()[1]}/{token}/"
        with listening(Guard(build_app(workbench), token), port):
            try:
                yield Served(address, workbench)
            finally:
                workbench.close()


def _open_explorer(settings: Serve) -> Explorer:
    """Check that all that was named goes together. No weights are loaded."""
    saved = read_exploration(Path(settings.resume)) if settings.resume else None
    has_folders = bool(settings.folders)
    explorer = Explorer(
        ModelSpec.of(settings.model, "" if has_folders else QUICK_MODEL),
        settings.options_by_decoder() or None,
        folders=settings.folders,
        unit=settings.unit or (None if has_folders else _USUAL_UNIT),
        section=settings.section,
        markers=settings.markers,
        temperature=settings.temperature,
        max_new_tokens=settings.max_new_tokens,
        system=settings.system,
        template_options=settings.template_options or None,
        seed=settings.seed,
    )
    if saved is not None:
        explorer.restore(saved)
    return explorer


@contextmanager
def _signals_as_interruptions() -> Iterator[None]:
    numbers = [getattr(signal, name) for name in _SIGNALS_TO_END if hasattr(signal, name)]
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    # One that is ignored, as under nohup, stays so.
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
