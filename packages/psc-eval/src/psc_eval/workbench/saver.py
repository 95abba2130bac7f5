"""Saves what is explored, in a folder that no earlier run and no other program has used."""

import os
import tempfile
from datetime import datetime
from pathlib import Path

from psc_core import Explorer, PscError, internal, kit
from psc_eval.workbench.board import Board
from psc_eval.workbench.limits import RefusedError

CORPUS_FILE = "corpus.jsonl"
EXPLORATION_FILE = "exploration.json"


def require_writable(parent: Path) -> None:
    """Refuse a place for the folder, before there is anything to lose. It makes nothing."""
    resolved = parent.resolve()
    nearest = next(path for path in (resolved, *resolved.parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise PscError(f"What you explore cannot be saved in {parent}. Name a folder with -o.")


def read_exploration(folder: Path) -> bytes:
    file = folder / EXPLORATION_FILE
    if not file.is_file():
        raise PscError(
            f"{folder} has no {EXPLORATION_FILE}. --resume takes a folder that `psc serve` wrote."
        )
    return file.read_bytes()


class Saver:
    """Only the worker may `save`. The folder is made when there is first something to put in it."""

    def __init__(self, explorer: Explorer, board: Board, parent: Path) -> None:
        self._explorer = explorer
        self._board = board
        self._parent = parent
        self._name = f"{datetime.now():%Y-%m-%d-%H%M%S}"
        self._folders: dict[Path, Path] = {}
        """By its parent, each folder that was made."""
        self.folder: Path | None = None
        """The place of the latest save."""

    def save(self) -> None:
        """Write the exploration and its corpus. If that fails, try among the temporary files."""
        if not self._folders and not self._has_text():
            return
        problem = None
        for parent in (self._parent, Path(tempfile.gettempdir())):
            try:
                self._save_below(parent)
                break
            except (PscError, OSError) as error:
                problem = problem or f"Saving in {parent} has failed. {kit.first_line(error)}"
        if problem and problem != self._board.save_error:
            kit.note(f"Warning: {problem}")
        with self._board.changing():
            self._board.saved_to = str(self.folder) if self.folder else None
            self._board.save_error = problem

    def _has_text(self) -> bool:
        return any(branch.tokens for branch in self._explorer.exploration.branches)

    def _save_below(self, parent: Path) -> None:
        if parent not in self._folders:
            self._folders[parent] = self._new_folder(parent)
        folder = self._folders[parent]
        internal.write_text(folder / EXPLORATION_FILE, self._explorer.exploration.model_dump_json())
        if self._has_text():
            self._explorer.save_corpus(folder / CORPUS_FILE)
        else:
            internal.remove_paths(internal.table_files(folder / CORPUS_FILE))
        self.folder = folder

    def _new_folder(self, parent: Path) -> Path:
        if parent != self._parent:  # Other users share it, so the folder is private.
            return Path(tempfile.mkdtemp(prefix=f"psc-workbench-{self._name}-", dir=parent))
        return internal.new_folder(parent, self._name)

    def download(self) -> tuple[str, bytes]:
        """Return a name for the corpus, and its content as the last job left it."""
        if self.folder is None or not (self.folder / CORPUS_FILE).is_file():
            raise RefusedError(409, self._board.save_error or "No response has been saved yet.")
        name = f"psc-workbench-{datetime.now():%Y-%m-%d-%H%M%S}.jsonl"
        return name, (self.folder / CORPUS_FILE).read_bytes()
