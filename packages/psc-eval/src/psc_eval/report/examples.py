"""Chooses the references and guesses that the report shows side by side."""

from itertools import groupby

from markupsafe import escape

from psc_core.kit import Row
from psc_eval.database.queries import fetch
from psc_eval.report.findings import Findings

_CHARACTERS = 1200
_MARKUP_BYTES = 150


def side_by_side(found: Findings, budget: int) -> tuple[list[Row], int]:
    """As many examples as fit in `budget` bytes, chosen by a hash of the id; and how many exist."""
    rows = fetch(
        found.db,
        """WITH first AS (
            SELECT example, condition, x, decoder, text, reference, skipped, sample,
                md5(concat_ws('/', example, condition, x)) AS place
            FROM _predictions WHERE run = $run
            QUALIFY sample = min(sample) OVER (PARTITION BY example, condition, x, decoder)
        ), chosen AS (
            SELECT *, count(DISTINCT place) OVER () AS total FROM first ORDER BY place LIMIT $most
        )
        SELECT c.* REPLACE (left(text, $size) AS text, left(reference, $size) AS reference), value
        FROM chosen c LEFT JOIN (FROM _scores WHERE run = $run AND metric = $metric) s
        ON (s.example, s.decoder, s.sample) = (c.example, c.decoder, c.sample)
            AND s.condition IS NOT DISTINCT FROM c.condition AND s.x IS NOT DISTINCT FROM c.x
        ORDER BY place""",
        {
            "run": found.run,
            "metric": found.metric,
            "size": _CHARACTERS,
            "most": budget // _MARKUP_BYTES,
        },
    )
    order = list(found.reads)
    examples = []
    for _, rows_of_one in groupby(rows, key=lambda row: row["place"]):
        guesses = sorted(rows_of_one, key=lambda row: order.index(row["decoder"]))
        texts = [guesses[0]["reference"], *(row["text"] for row in guesses)]
        budget -= sum(len(str(escape(text)).encode()) + _MARKUP_BYTES for text in texts)
        if budget < 0:
            break
        examples.append(guesses[0] | {"guesses": guesses})
    return examples, rows[0]["total"] if rows else 0
