"""Work that is killed, or meets a full disk, ends as whole work does when it is run again."""

import itertools
import shutil
import signal

import pytest

from psc_core import Futures, Store, decode
from psc_eval import query
from psc_maps import load_map
from support.crashes import CLEAR_ERROR, Inputs, run_job, start
from support.tables import rows_of

pytestmark = pytest.mark.slow
OUTPUT_CLASSES = ["jsonl table", "parquet table", "store"]
STAGES_ON_OUTPUT_CLASSES = ["generate", "capture", "decode"]
STAGES_WITH_THEIR_OWN_FILES = ["resample", "fit", "eval"]
STAGES = STAGES_ON_OUTPUT_CLASSES + STAGES_WITH_THEIR_OWN_FILES


class Job:
    def __init__(self, name, inputs, store, root):
        self.name, self.inputs, self.store = name, inputs, store
        self._folders = (root / str(number) for number in itertools.count())
        self.expected = self.finish(self.fresh_folder())

    def fresh_folder(self):
        folder = next(self._folders)
        without_cache = shutil.ignore_patterns("embeddings")
        shutil.copytree(self.store.path, folder / "store", ignore=without_cache)
        return folder

    def crash(self, folder, disaster, point):
        child = start(self.name, self.inputs, folder, disaster, point)
        child.join()
        return child.exitcode

    def finish(self, folder):
        run_job(self.name, self.inputs, folder)
        return self.result(folder)

    def result(self, folder):
        assert not [*folder.glob("*.parts"), *folder.glob("*.pending"), *folder.glob("*.resume")]
        if self.name in ("store", "capture"):
            store = Store(folder / "out")
            return store.rows().to_pylist(), store.activations().tobytes()
        if self.name == "resample":
            assert not (folder / "out" / "rollouts.parts").exists()
            return [rows_of(table) for table in Futures(folder / "out").tables()]
        if self.name == "fit":
            return load_map(folder / "out.safetensors").network[0].weight.tolist()
        if self.name == "eval":
            return [
                query(folder / "out.duckdb", f"FROM {view} ORDER BY ALL").to_csv()
                for view in ("scores", "summary")
            ]
        if self.name in ("jsonl table", "generate"):
            return rows_of(folder / "out.jsonl")
        return rows_of(folder / "out.parquet")


@pytest.fixture
def job(request, tmp_path, llama, corpus, store):
    decode(store, "previous", tmp_path / "previous.parquet")
    return Job(request.param, Inputs(llama, corpus, tmp_path / "previous.parquet"), store, tmp_path)


@pytest.mark.parametrize("job", OUTPUT_CLASSES + STAGES_WITH_THEIR_OWN_FILES, indirect=True)
@pytest.mark.parametrize(
    ("disaster", "status", "step"),
    # A full disk can stop a file from landing, but does nothing just after one has.
    [("kill", -signal.SIGKILL, 1), ("full", CLEAR_ERROR, 2)],
)
def test_a_job_that_dies_at_any_write_ends_the_same_when_run_again(job, disaster, status, step):
    for point in itertools.count(step=step):
        folder = job.fresh_folder()
        exit_status = job.crash(folder, disaster, point)
        if exit_status == 0:
            break
        assert exit_status == status
        assert job.finish(folder) == job.expected
    assert point >= 4


@pytest.mark.parametrize("job", STAGES_ON_OUTPUT_CLASSES, indirect=True)
def test_a_stage_that_is_killed_among_its_parts_ends_the_same_when_run_again(job):
    folder = job.fresh_folder()
    assert job.crash(folder, "kill", 4) == -signal.SIGKILL
    assert job.finish(folder) == job.expected


@pytest.mark.parametrize("job", STAGES, indirect=True)
def test_a_write_that_fails_half_way_gets_a_clear_error_and_loses_nothing(job):
    folder = job.fresh_folder()
    assert job.crash(folder, "quota", 20_000 if job.name == "eval" else 1500) == CLEAR_ERROR
    assert job.finish(folder) == job.expected


@pytest.mark.parametrize("job", ["eval"], indirect=True)
def test_a_full_temporary_folder_gets_a_clear_error(job):
    assert job.crash(job.fresh_folder(), "quota from the start", 20_000) == CLEAR_ERROR


@pytest.mark.parametrize("job", STAGES, indirect=True)
def test_three_processes_on_one_output_do_not_corrupt_it(job):
    folder = job.fresh_folder()
    children = [start(job.name, job.inputs, folder) for _ in range(3)]
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0, 0, 0]
    assert job.result(folder) == job.expected
