"""An exploration as JSON that can be restored, and as a corpus that `psc capture` reads."""

import json
from pathlib import Path
from typing import Any

import pyarrow as pa
from pydantic import ValidationError

from psc_core.base.errors import PscError
from psc_core.corpus.reader import CORPUS_SCHEMA
from psc_core.exploring.branch import VERSION, Branch, Exploration
from psc_core.io.provenance import Provenance
from psc_core.io.table_reader import Row
from psc_core.io.table_writer import earlier_provenance, write_table
from psc_core.model.tokenizer import Tokenizer

_SCHEMA = pa.schema(
    [
        *CORPUS_SCHEMA,
        ("system", pa.string()),
        ("messages", pa.json_()),
        ("template_options", pa.json_()),
        ("templated", pa.bool_()),
        ("group", pa.string()),
        # The rest become labels.
        ("origin", pa.string()),
        ("edited", pa.bool_()),
        ("pushed", pa.bool_()),
        ("pushes", pa.string()),
        ("parent", pa.string()),
        ("transcript", pa.string()),
    ]
)


def restored(text: str | bytes, current: Exploration) -> Exploration:
    """Read an exploration, without the values of decoders and forecasts that are others now."""
    try:
        fields = json.loads(text)
        version = fields["version"] if fields["format"] == "exploration" else None
        if version is not None and version > VERSION:
            raise PscError(f"The exploration has format version {version}. Upgrade psc to read it.")
        earlier = Exploration.model_validate(fields)
    except (ValueError, KeyError, TypeError, ValidationError):
        raise PscError("This is no exploration that psc wrote, or it is damaged.") from None
    earlier.model.require_same(current.model, "The exploration", "what is loaded now")
    if earlier.division != current.division:
        old, new = earlier.division, current.division
        raise PscError(
            f"The exploration was made with --unit {old.unit} --section {old.section} --markers "
            f"{old.markers}, and not --unit {new.unit} --section {new.section} --markers "
            f"{new.markers}. Open it with the same."
        )
    forecasts = {name for name, _ in earlier.forecasts.items() & current.forecasts.items()}
    decoders = {name for name, _ in earlier.decoders.items() & current.decoders.items()}
    for branch in earlier.branches:
        _require_forecasts_of_pushes(branch, forecasts)
        for unit in branch.units:
            unit.forecasts = {
                name: unit.forecasts[name] for name in unit.forecasts if name in forecasts
            }
            unit.guesses = {name: unit.guesses[name] for name in unit.guesses if name in decoders}
    return earlier.model_copy(update={"forecasts": current.forecasts, "decoders": current.decoders})


def _require_forecasts_of_pushes(branch: Branch, forecasts: set[str]) -> None:
    of_rollouts = [rollouts.push for unit in branch.units for rollouts in unit.rollouts]
    for push in [*branch.pushes, *of_rollouts]:
        if push and push.forecast not in forecasts:
            raise PscError(
                f"The exploration has a push along the forecast {push.forecast}, which is not "
                "loaded, or has been fitted again since. Open it with that forecast."
            )


def write_corpus(path: Path, exploration: Exploration, tokenizer: Tokenizer) -> None:
    if path.suffix not in (".jsonl", ".parquet"):
        raise PscError(f"Cannot write {path}: the name must end in .jsonl or .parquet.")
    earlier = earlier_provenance(path)
    if earlier and not earlier.settings.get("explored"):
        raise PscError(f"{path} exists, and holds no exploration. Choose another name.")
    branches = [branch for branch in exploration.branches if branch.tokens]
    if not branches:
        raise PscError("There is nothing to save, since no branch has a response yet.")
    markers = exploration.division.markers
    rows = [_row(branch, tokenizer, markers) for branch in branches]
    provenance = Provenance(format="corpus", settings=_settings(exploration, branches))
    write_table(path, [pa.Table.from_pylist(rows, _SCHEMA)], _SCHEMA, provenance)


def _settings(exploration: Exploration, branches: list[Branch]) -> dict[str, Any]:
    """What a store takes over from its corpus. It has one sampling, or else none is recorded."""
    model = exploration.model
    settings: dict[str, Any] = {
        "explored": True,
        "model": {
            "name": model.name,
            "revision": model.revision,
            "chat_template": model.chat_template,
        },
    }
    first = branches[0]
    if all(branch.sampling == first.sampling for branch in branches):
        settings |= first.sampling
    if all(branch.limit == first.limit for branch in branches):
        settings["max_new_tokens"] = first.limit
    return settings


def _row(branch: Branch, tokenizer: Tokenizer, markers: str | None) -> Row:
    response = {
        "completion": tokenizer.detokenize(branch.tokens),
        "finished": branch.finished,
        "prompt_ids": branch.prompt_tokens,
        "completion_ids": branch.tokens,
    }
    document = branch.document.model_copy(update=response)
    if tokenizer.render(document, markers).tokens != branch.prompt_tokens + branch.tokens:
        # The messages are not known, or no longer give these tokens. The template's text does.
        as_text = {"prompt": tokenizer.detokenize(branch.prompt_tokens), "templated": True}
        no_context: Row = {"history": None, "system": "", "template_options": {}}
        document = document.model_copy(update=as_text | no_context)
    pushes = [push.model_dump() for push in branch.pushes]
    return response | {
        "id": branch.id,
        "prompt": None if document.history else document.prompt,
        "system": document.system or None,
        "messages": _json_unless_empty(document.history),
        "template_options": _json_unless_empty(document.template_options),
        "templated": document.templated,
        "group": document.group,
        "origin": branch.origin,
        "edited": branch.edited,
        "pushed": bool(pushes),
        "pushes": _json_unless_empty(pushes),
        "parent": branch.parent,
        "transcript": branch.transcript,
    }


def _json_unless_empty(value: Any) -> str | None:
    return json.dumps(value, ensure_ascii=False, default=str) if value else None
