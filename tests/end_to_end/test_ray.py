import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import psc_capture
from psc_core import Store, decode
from support.tables import rows_of

# Ray probes outside addresses as it starts, so it runs where there are none.
ISOLATED = [
    "unshare",
    "--net",
    "--map-root-user",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "sh",
]


@pytest.mark.slow
def test_ray_writes_what_one_process_does_although_a_worker_is_killed(
    tmp_path, llama, corpus, store
):
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("needs unshare, ip, and leave to make a network namespace")
    script = Path(__file__).parents[1] / "support" / "ray_run.py"
    settings = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "HF_HUB_OFFLINE": "1",
    }
    settings |= {"RAY_health_check_period_ms": "500", "RAY_health_check_timeout_ms": "3000"}
    ran = subprocess.run(
        [*ISOLATED, sys.executable, script, llama, corpus],
        cwd=tmp_path,
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=420,
    )
    assert ran.returncode == 0, ran.stderr
    assert 4 <= int(re.search(r"killed at (\d+)", ran.stdout)[1]) < 40

    psc_capture.generate(corpus, llama, tmp_path / "corpus-here.jsonl", max_new_tokens=8)
    decode(
        store, "continuation", tmp_path / "predictions-here.jsonl", options={"max_new_tokens": 8}
    )
    decode(
        store,
        "regenerated",
        tmp_path / "regenerated-here.jsonl",
        options={"max_new_tokens": 8},
        samples=2,
    )
    for name in ("corpus", "predictions", "regenerated", "served-corpus", "served-predictions"):
        assert rows_of(tmp_path / f"{name}.jsonl") == rows_of(tmp_path / f"{name}-here.jsonl")
    rollouts = rows_of(tmp_path / "futures" / "rollouts.parquet")
    assert rollouts == rows_of(tmp_path / "futures-here" / "rollouts.parquet")
    assert len({rollout["document"] for rollout in rollouts}) == 6
    there = Store(tmp_path / "store")
    assert there.rows().drop_columns(["shard", "row"]) == store.rows().drop_columns(
        ["shard", "row"]
    )
    np.testing.assert_allclose(there.activations(), store.activations(), atol=1e-4)
