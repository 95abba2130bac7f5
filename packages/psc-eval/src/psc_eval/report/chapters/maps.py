"""The chapter of a run that has only maps' losses, such as a sweep."""

from psc_eval.findings.maps import best_map, validation_losses
from psc_eval.findings.run_results import RunResults
from psc_eval.report.chapters.chapter import Answer, Chapter
from psc_eval.report.names import INTERVALS
from psc_eval.report.tables import Table, TableRow
from psc_eval.report.wording import counted, in_brackets, sentences, with_interval

_COLUMNS = ["map", "inputs", "kind", "loss", "retrieval", "candidates", "n"]
_LOSS = (
    "A map predicts a vector for the meaning of what follows. Its loss is the squared error, "
    "where guessing the mean gives about 1."
)


def map_table(results: RunResults) -> Table:
    losses = {loss.method: loss for loss in validation_losses(results)}
    rows: list[TableRow] = []
    for row in results.view("maps", "split = 'validation'"):
        row["loss"] = in_brackets(losses[row["map"]])
        rows.append([row[column] for column in _COLUMNS])
    remark = (
        f"On the validation split. {_LOSS} Retrieval is how often the true text is the nearest "
        f"of so many candidates. {INTERVALS}"
    )
    return Table("maps", "Maps", remark, _COLUMNS, rows)


class MapsChapter(Chapter):
    @property
    def topic(self) -> str:
        return "Maps"

    def answers(self) -> list[Answer]:
        return [Answer("Which map predicts best?", self._best())]

    def _best(self) -> str:
        best = best_map(self.results)
        if best is None:
            return "This run cannot say. It has no losses on the validation split."
        parts = [
            f"`{best.loss.method}` has the lowest validation loss of {counted(best.maps, 'map')}: "
            f"{with_interval(best.loss)}, on {counted(best.loss.n, 'example')}."
        ]
        if best.close_rivals:
            parts.append(f"Its interval overlaps that of {counted(best.close_rivals, 'other')}.")
        return sentences([*parts, _LOSS])

    def tables(self) -> list[Table]:
        table = map_table(self.results)
        return [table] if table.rows else []
