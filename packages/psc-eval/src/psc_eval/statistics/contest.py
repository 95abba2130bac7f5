"""The means and paired differences of the contest's readers."""

from collections.abc import Iterator
from itertools import combinations

import pandas as pd

from psc_eval.database.connection import Connection
from psc_eval.statistics.bootstrap import Bootstrap
from psc_eval.statistics.comparison import Comparison, Metric
from psc_eval.statistics.estimate import Estimate

_COSINE = Metric("cosine")


def fetch_contest(connection: Connection, run: str) -> pd.DataFrame:
    return connection.execute(
        """SELECT reader, example, coalesce("group", document, example) AS "group", fold, cosine
        FROM _contest WHERE run = ?""",
        [run],
    ).df()


def contest_estimates(rows: pd.DataFrame) -> Iterator[Estimate]:
    if rows.empty:
        return
    cosines = rows.pivot(index="example", columns="reader", values="cosine")
    groups = rows.groupby("example")["group"].first()[cosines.index]
    comparison = Comparison(
        "contest",
        _COSINE,
        Bootstrap(groups.to_numpy()),
        {reader: cosines[reader].to_numpy(float) for reader in cosines},
        cross_validated=set(rows["reader"][rows["fold"].notna()]),
    )
    for reader in cosines:
        yield comparison.estimate(reader)
    for reader, other in combinations(cosines, 2):
        contrast = comparison.contrast(reader, other)
        if contrast.n:
            yield contrast
