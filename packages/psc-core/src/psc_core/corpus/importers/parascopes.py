"""The layout in which the ParaScopes authors publish: the templated prompt, then each paragraph."""

from psc_core.corpus.importer import Importer, Source
from psc_core.corpus.tool_calls import parse_arguments
from psc_core.io.table_reader import Row


class ParaScopes(Importer):
    """Reads the columns `id` and `split`, or `index` and `split_text` as the later sets have."""

    columns = (("split_text",), ("id", "split"))

    def convert(self, row: Row, source: Source) -> Row:
        has_prompt = source.column in row and (source.prompts or "completion" in row)
        has_text = (has_prompt and row[source.column] is not None) or row.get("messages")
        column = "split_text" if row.get("split_text") else "split"
        pieces = parse_arguments(row.get(column))
        is_list = isinstance(pieces, list) and bool(pieces)
        if has_text or (column == "split" and not is_list):
            return {name: cell for name, cell in row.items() if name != "split_text"}
        if not is_list or not all(isinstance(piece, str) for piece in pieces):
            raise ValueError(f"the column {column!r} must be a list of texts")

        row = {name: cell for name, cell in row.items() if name not in (column, "split_text")}
        if "id" not in row:
            row["id"] = row.pop("index", None)
        row |= {source.column: pieces[0], "templated": True}
        if not source.prompts:
            row["completion"] = "".join(pieces[1:])
        return row
