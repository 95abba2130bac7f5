import pytest

from psc_eval import query


@pytest.mark.slow
def test_the_parascopes_beat_blank_and_regenerated_beats_both(psc):
    assert "What the activations add" in psc("run").out
    sql = "SELECT ci_low FROM comparisons WHERE (decoder, other, metric) = (?, ?, 'cosine')"
    for parascope in ("continuation", "map"):
        for pair in ((parascope, "blank"), ("regenerated", parascope)):
            assert query("runs/quick/results.duckdb", sql, pair)["ci_low"].item() > 0
