from pathlib import Path

import pytest

from psc_eval import query

STUDY = """
base = "quick"
maps.map = {}
sampling.max_new_tokens = 24
eval.scorers = ["cosine"]

[decoders]
continuation = {}
map = { map = "map" }
blank = {}
regenerated = {}
map-shuffled-across = { decoder = "map", map = "map", shuffle = "across" }
"""


@pytest.mark.slow
def test_the_parascopes_beat_blank_and_regenerated_beats_both(psc, real_peer):
    """On the real model and the whole corpus. Other tests run the other decoders, on a tiny one."""
    Path("quick.toml").write_text(STUDY)
    assert "openai-community/gpt2" in psc("run", "quick.toml").out
    findings = query("runs/quick/results.duckdb", "FROM findings").set_index("question")
    assert findings.loc["readable", "verdict"] == "yes"
    assert findings["reason"].isna().all()
    sql = "SELECT ci_low FROM comparisons WHERE (decoder, other, metric) = (?, ?, 'cosine')"
    for parascope in ("continuation", "map"):
        for pair in ((parascope, "blank"), ("regenerated", parascope)):
            assert query("runs/quick/results.duckdb", sql, pair)["ci_low"].item() > 0
