"""The layout in which the ParaScopes authors publish: the templated prompt, then each paragraph."""

from psc_core.corpus.importer import Importer, Source
from psc_core.corpus.tool_calls import parse_if_json
from psc_core.io.table_reader import Row


class ParaScopes(Importer):
    """Reads the columns `id` and `split`, or `index` and `split_text` as the later sets have."""

    columns = (("split_text",), ("id", "split"))

    def convert(self, row: Row, source: Source) -> Row:
        row = dict(row)
        has_text_columns = source.column in row and (source.prompts or "completion" in row)
        pieces = parse_if_json(row.pop("split_text", None))
        if has_text_columns and row[source.column] is not None:
            return row
        has_other_text = pieces or has_text_columns or "messages" in row
        # In any other table, a column `split` is a word such as "train".
        if not has_other_text and isinstance(parse_if_json(row.get("split")), list):
            pieces = parse_if_json(row.pop("split"))
        if not pieces:
            return row
        if not isinstance(pieces, list) or not all(isinstance(piece, str) for piece in pieces):
            raise ValueError("the prompt and its paragraphs must be a list of texts")

        if "id" not in row:
            row["id"] = row.pop("index", None)
        row |= {source.column: pieces[0], "templated": True}
        if not source.prompts:
            row["completion"] = "".join(pieces[1:])
        return row
