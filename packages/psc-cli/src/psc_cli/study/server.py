"""Hands a study's server to the stages that can use one."""

from psc_cli.study.file import Study, Table
from psc_core import ModelSpec

SERVER_KEYS = {"api_base", "concurrency"}


def with_server(table: Table, study: Study) -> Table:
    """Return a stage's table with the study's server, unless the table's `api_base` is empty."""
    if not table.get("api_base", study.api_base):
        return table
    return study.model_dump(include=SERVER_KEYS, exclude_none=True) | table


def served(model: ModelSpec) -> ModelSpec:
    """Return a model without the options that a server decides for itself."""
    return ModelSpec(
        name=model.name,
        revision=model.revision,
        device=model.device,
        backend=model.backend,
        chat_template=model.chat_template,
    )
