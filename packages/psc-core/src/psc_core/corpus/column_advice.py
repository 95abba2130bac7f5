"""Guesses what a table's columns hold, to say which flag would let psc read it."""

import shlex

from psc_core.corpus.columns import TextColumns, holds_messages
from psc_core.io.table_reader import Row

_MESSAGE_NAMES = ("traj", "trajectory", "transcript", "chat", "dialog", "dialogue", "history")
_PROMPT_NAMES = ("prompt", "question", "instruction", "problem", "query", "input", "text")
_COMPLETION_NAMES = ("completion", "response", "output", "generation", "reply", "answer")


def column_advice(row: Row, columns: TextColumns) -> str:
    """Return a sentence with the likeliest value of `--column`. In CSV, `row` has only names."""
    conversations = [name for name, cell in row.items() if holds_messages(cell)]
    conversations += [name for name in _MESSAGE_NAMES if name in row and row[name] is None]
    if conversations:
        return f"If {conversations[0]!r} holds the messages, add {_flag(conversations[0])}."

    prompt = _likeliest(row, (columns.prompt, *_PROMPT_NAMES), other_than=_COMPLETION_NAMES)
    if prompt is None:
        return "Name the column of the prompts, or of a list of messages, with --column."
    if columns.completion is None:
        return f"If {prompt!r} holds the prompts, add {_flag(prompt)}."
    completion = _likeliest(row, _COMPLETION_NAMES, other_than=(prompt, "id"))
    if completion is None:
        return (
            "Name the columns with --column PROMPT,COMPLETION or --column MESSAGES. If these are "
            "only prompts, `psc generate` writes their responses."
        )
    flag = _flag(f"{prompt},{completion}")
    return f"If {prompt!r} holds the prompts and {completion!r} the model's responses, add {flag}."


def text_advice(row: Row) -> str:
    """Return a sentence with the likeliest value of `--column` for a table of chunks."""
    column = _likeliest(row, ("text", "content"), other_than=())
    if column is None:
        return "Name the column of the texts with --column."
    return f"If {column!r} holds the texts, add {_flag(column)}."


def _likeliest(row: Row, usual: tuple[str, ...], other_than: tuple[str, ...]) -> str | None:
    """Return the first of the usual names that the row has, or else that of its longest prose."""
    for name in usual:
        if name in row and name not in other_than:
            return name
    lengths = {
        name: len(cell)
        for name, cell in row.items()
        if isinstance(cell, str) and " " in cell and name not in other_than
    }
    return max(lengths, key=lengths.__getitem__, default=None)


def _flag(value: str) -> str:
    return f"--column {shlex.quote(value)}"
