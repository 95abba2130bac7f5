import os
import sys
from collections import namedtuple

import pytest
import torch
from hypothesis import settings

import psc_capture
from psc_cli.main import main
from psc_core import Store, plugins
from support import synthetic, tiny

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
if "PYTEST_XDIST_WORKER" in os.environ:  # Threads that wait for each other need a core each.
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
plugins().add("tests", synthetic.Plugin())
Result = namedtuple("Result", "status out err")


@pytest.fixture(autouse=True)
def no_outside_service(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "NDIF_API_KEY"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def psc(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, in an empty folder. It must succeed unless `fails`."""
    monkeypatch.chdir(tmp_path)

    def run(*words, fails=False):
        capsys.readouterr()
        words = [str(one.path if isinstance(one, Store) else one) for one in words]
        monkeypatch.setattr(sys, "argv", ["psc", *words])
        with pytest.raises(SystemExit) as ended:
            main()
        result = Result(ended.value.code or 0, *capsys.readouterr())
        assert bool(result.status) == fails, result.err
        return result

    return run


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def smollm2(tmp_path_factory):
    return tiny.save_chat_model(tmp_path_factory.mktemp("smollm2"), tiny.SMOLLM2)


@pytest.fixture(scope="session")
def smollm3(tmp_path_factory):
    return tiny.save_chat_model(tmp_path_factory.mktemp("smollm3"), tiny.SMOLLM3)


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return tiny.write_corpus(tmp_path_factory.mktemp("corpus") / "corpus.jsonl", 40)


@pytest.fixture(scope="session")
def store(tmp_path_factory, llama, corpus):
    path = tmp_path_factory.mktemp("store")
    psc_capture.capture(corpus, llama, path, held_out=0.2)
    return Store(path)


@pytest.fixture
def planted(tmp_path):
    return synthetic.planted_store(tmp_path / "planted")
