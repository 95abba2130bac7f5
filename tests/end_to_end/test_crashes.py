import itertools
import shutil

import pytest

from psc_core import Store, decode
from psc_eval import query
from psc_maps import load_map
from support.crashes import run_stage, start
from support.tables import rows_of

pytestmark = pytest.mark.slow


class Stage:
    def __init__(self, name, given, root):
        self.name, self.given = name, given
        self._folders = (root / str(number) for number in itertools.count())
        self.run(clean := self.fresh())
        self.expected = self.result(clean)

    def fresh(self):
        folder = next(self._folders)
        shutil.copytree(
            self.given["store"], folder / "store", ignore=shutil.ignore_patterns("embeddings")
        )
        return folder

    def run(self, folder):
        run_stage(self.name, self.given, folder)

    def crash(self, folder, *disaster):
        child = start(self.name, self.given, folder, *disaster)
        child.join()
        return child.exitcode

    def result(self, folder):
        assert not [*folder.glob("*.parts"), *folder.glob("*.pending"), *folder.glob("*.resume")]
        if self.name == "capture":
            rows = Store(folder / "out").rows()
            return rows.to_pylist(), Store(folder / "out").read(
                rows["shard"], rows["row"]
            ).tobytes()
        if self.name == "fit":
            return load_map(folder / "out.safetensors").network[0].weight.tolist()
        if self.name == "eval":
            return [
                query(folder / "out.duckdb", f"FROM {view} ORDER BY ALL").to_csv()
                for view in ("scores", "summary")
            ]
        return rows_of(folder / ("out.jsonl" if self.name == "generate" else "out.parquet"))


@pytest.fixture(params=["generate", "capture", "decode", "fit", "eval"])
def stage(request, tmp_path, llama, corpus, store):
    decode(store, "previous", tmp_path / "previous.parquet")
    given = {
        "model": llama,
        "corpus": corpus,
        "store": store.path,
        "predictions": tmp_path / "previous.parquet",
    }
    return Stage(request.param, given, tmp_path)


@pytest.mark.parametrize(("disaster", "status"), [("kill", -9), ("full", 3)])
def test_a_stage_that_dies_at_any_write_ends_the_same_when_run_again(stage, disaster, status):
    for point in itertools.count():
        folder = stage.fresh()
        ended = stage.crash(folder, disaster, point)
        if ended == 0:
            break
        assert ended == status
        stage.run(folder)
        assert stage.result(folder) == stage.expected
    assert point >= 4


def test_a_write_that_fails_half_way_gets_a_clear_error_and_loses_nothing(stage):
    folder = stage.fresh()
    assert stage.crash(folder, "quota", 20_000 if stage.name == "eval" else 1500) == 3
    stage.run(folder)
    assert stage.result(folder) == stage.expected


def test_three_processes_on_one_output_do_not_corrupt_it(stage):
    folder = stage.fresh()
    children = [start(stage.name, stage.given, folder) for _ in range(3)]
    assert [child.join() or child.exitcode for child in children] == [0, 0, 0]
    assert stage.result(folder) == stage.expected
