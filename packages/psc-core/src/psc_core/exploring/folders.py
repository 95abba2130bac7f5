"""Finds the stores, forecasts and decoders in the folders of studies and forecasts."""

import json
import os
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from psc_core.base.errors import PscError
from psc_core.base.options import as_tuple
from psc_core.io.digests import file_digest
from psc_core.io.table_writer import read_provenance
from psc_core.io.tensors import read_header
from psc_core.model.protocol import ModelInfo
from psc_core.stages.flags import COMMANDS_FILE
from psc_core.store.forecast import FORECAST_FILE, Forecast, load_forecast
from psc_core.store.manifest import MANIFEST
from psc_core.store.reader import Store

Location = str | os.PathLike[str]
_USUAL_LIMIT = 256
_DEPTH = 3
"""A study has its runs one level down, and their stores, maps and forecasts below those."""
_ROLES_OF_LIVE_DECODERS = ("activations", "joint", "text", "other")


@dataclass(frozen=True)
class Source:
    """Something that was made for one model and one unit."""

    path: Path
    model: ModelInfo
    unit: str


@dataclass
class Found:
    """What some folders hold. Whether it all goes together is for `Setup` to check."""

    sources: list[Source] = field(default_factory=list)
    stores: list[Store] = field(default_factory=list)
    forecasts: dict[str, Forecast] = field(default_factory=dict)
    decoders: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By its name in the results, each decoder's options, and under `decoder` its own name."""
    seed: int | None = None
    """The seed of the stored guesses."""
    notes: list[str] = field(default_factory=list)

    @property
    def sampling(self) -> dict[str, Any]:
        """The fields of `Sampling` that wrote the first store's responses, where it tells."""
        if not self.stores:
            return {"max_new_tokens": _USUAL_LIMIT}
        manifest = self.stores[0].manifest
        limit = manifest.max_new_tokens or _USUAL_LIMIT
        return {"max_new_tokens": limit, **(manifest.sampling or {})}

    @property
    def prompting(self) -> dict[str, Any]:
        """The system message and template options of the first store, or of its study's corpus."""
        if not self.stores:
            return {}
        store = self.stores[0]
        corpus = store.path.parent / "corpus.jsonl"
        provenance = read_provenance(corpus) if corpus.is_file() else None
        of_corpus = provenance.settings if provenance else {}
        names = ("system", "template_options")
        return {name: of_corpus.get(name) or store.manifest.settings.get(name) for name in names}

    def add_forecasts(self, forecasts: Iterable[Location] | Mapping[str, Location]) -> None:
        if isinstance(forecasts, Mapping):
            for name, path in forecasts.items():
                self.add_forecast(path, name)
        else:
            for path in as_tuple(forecasts):
                self.add_forecast(path)

    def add_forecast(self, path: Location, name: str | None = None) -> Forecast:
        forecast = load_forecast(path)
        folder = Path(path).parent if Path(path).is_file() else Path(path)
        name = name or forecast.header.target
        if name in self.forecasts:
            name = _unused_name(f"{name} ({folder.resolve().name})", self.forecasts)
        self.forecasts[name] = forecast
        self.sources.append(Source(folder, forecast.header.model, forecast.header.division.unit))
        return forecast

    def add_store(self, store: Store) -> None:
        is_known = any(store.id == other.id for other in self.stores)
        if not (is_known or store.is_of_probe or store.base):
            self.stores.append(store)
            self.sources.append(Source(store.path, store.model, store.division.unit))

    def add_decoder(self, name: str, options: dict[str, Any]) -> None:
        if options not in self.decoders.values():
            self.decoders[_unused_name(name, self.decoders)] = options


def search_folders(folders: Sequence[Location]) -> Found:
    found = Found()
    visited: set[Path] = set()
    for folder in map(Path, folders):
        if not folder.is_dir():
            fault = "is not a folder" if folder.exists() else "does not exist"
            raise PscError(f"{folder} {fault}. Name the folder of a study, a forecast or a store.")
        places = list(_places(folder, _DEPTH))
        if not any(map(_holds_something, places)):
            raise PscError(
                f"{folder} holds no store, forecast or map. Name a folder that `psc run`, "
                "`psc forecast` or `psc capture` wrote."
            )
        places = [place for place in places if place.resolve() not in visited]
        visited.update(place.resolve() for place in places)
        for place in places:
            if (place / MANIFEST).is_file():
                _add_store(found, place)
        for place in places:
            if (place / FORECAST_FILE).is_file():
                _add_store_of_forecast(found, found.add_forecast(place), place)
        _add_decoders(found, places)
    return found


def _places(folder: Path, depth: int) -> Iterator[Path]:
    """A folder and those below it, but none inside a store, which keeps other models' there."""
    yield folder
    if depth > 0 and not (folder / MANIFEST).is_file():
        for child in sorted(folder.glob("[!.]*/")):
            yield from _places(child, depth - 1)


def _holds_something(place: Path) -> bool:
    return (place / MANIFEST).is_file() or (place / FORECAST_FILE).is_file() or any(_fits(place))


def _add_store(found: Found, place: Path) -> None:
    try:
        found.add_store(Store(place))
    except PscError as error:
        found.notes.append(f"A store is left out. {error}")


def _add_store_of_forecast(found: Found, forecast: Forecast, folder: Path) -> None:
    """Add the store that a forecast was fitted on, if its command names it, or it lies nearby."""
    origin = forecast.header.settings.get("store")
    if origin is None or any(store.origin == origin for store in found.stores):
        return
    parents = list(folder.resolve().parents)[:_DEPTH]
    candidates = [base / word for word in _command_words(folder) for base in (Path(), *parents)]
    for parent, pattern in zip(parents, ("*/", "*/activations/"), strict=False):
        candidates += sorted(parent.glob(pattern))
    for candidate in candidates:
        try:
            store = Store(candidate)
        except (PscError, OSError):
            continue
        if store.origin == origin and not store.base:
            found.add_store(store)
            return
    found.notes.append(
        f"The store of the forecast {folder} was not found. Name its folder too, to get its "
        "transcripts and its sampling."
    )


def _command_words(folder: Path) -> list[str]:
    try:
        return shlex.split((folder / COMMANDS_FILE).read_text("utf-8", "replace"))
    except (OSError, ValueError):
        return []


def _fits(place: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Each map and trained decoder in a folder, with its header."""
    if (place / MANIFEST).is_file():
        return
    for file in sorted(place.glob("*.safetensors")):
        try:
            header = json.loads(read_header(file) or "{}")
        except (PscError, ValueError):
            continue
        if header.get("format") in ("map", "decoder"):
            yield file, header


def _add_decoders(found: Found, places: Sequence[Path]) -> None:
    """Add the decoders that made a study's guesses, and then one for each fit that none uses."""
    fits = {file: header for place in places for file, header in _fits(place)}
    by_digest = {file_digest(file): file for file in fits}
    tables = [file for place in places for file in sorted(place.glob("*.parquet"))]
    for table in tables:
        if table.parent.name == "predictions":
            _add_decoder_of_guesses(found, table, by_digest)
    used = {options.get("checkpoint") for options in found.decoders.values()}
    for file, header in fits.items():
        model = ModelInfo(**header["model"])
        found.sources.append(Source(file, model, header.get("unit", "paragraph")))
        if file not in used:
            decoder = header.get("decoder", "map")
            found.add_decoder(file.stem, {"decoder": decoder, "checkpoint": file})


def _add_decoder_of_guesses(found: Found, table: Path, fits: dict[str, Path]) -> None:
    try:
        provenance = read_provenance(table)
    except PscError:
        return
    if provenance is None or provenance.format != "predictions":
        return
    settings = provenance.settings
    name = settings.get("name") or table.stem
    method = provenance.methods.get(name)
    is_control = method is not None and method.role not in _ROLES_OF_LIVE_DECODERS
    if is_control or settings.get("shuffle") or settings.get("probe"):
        return
    options = dict(settings["decoder"])
    options["decoder"] = options.pop("name")
    if options.get("checkpoint") in fits:  # A file is recorded by its content.
        options["checkpoint"] = fits[options["checkpoint"]]
    found.add_decoder(name, options)
    if found.seed is None:
        found.seed = settings.get("seed")


def _unused_name(name: str, taken: dict[str, Any]) -> str:
    unused = name
    number = 1
    while unused in taken:
        number += 1
        unused = f"{name} {number}"
    return unused
