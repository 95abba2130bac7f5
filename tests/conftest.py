import gc
import os
import sys
from collections import namedtuple
from pathlib import Path

import pytest
from hypothesis import settings
from matplotlib.figure import Figure

import psc_capture
from psc_capture.opponents import peer
from psc_cli.main import main
from psc_core import Store, plugins
from support import shortcuts, synthetic, tiny
from support.browsers import keep_screenshot, running_browsers

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
plugins().add("tests", synthetic.Plugin())
Result = namedtuple("Result", "status out err")


def pytest_configure(config):
    if config.getoption("numprocesses"):
        # Threads that wait for each other need a core each. The workers inherit this.
        os.environ["OMP_NUM_THREADS"] = "1"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Figures are built in every test, but drawn into files only under the mark `figures`.

    Drawing takes most of a tiny study's time. A fixture could not cover the wider-scoped fixtures.
    """
    with pytest.MonkeyPatch.context() as patch:
        if not item.get_closest_marker("figures"):
            patch.setattr(Figure, "savefig", save_blank_figure)
        return (yield)


def save_blank_figure(figure, file, **options):
    if isinstance(file, os.PathLike):
        Path(file).write_bytes(b"blank")
    else:
        file.write(b"blank")


@pytest.fixture(scope="module", autouse=True)
def quick_garbage_collection():
    """Hides the libraries' objects from the collector, which runs at each model's unload."""
    gc.collect()
    gc.freeze()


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
        words = [str(word.path if isinstance(word, Store) else word) for word in words]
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
def encoder(tmp_path_factory):
    return tiny.save_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def gpt2(tmp_path_factory):
    """A peer, with another tokeniser than `llama` has."""
    return tiny.save_model(tmp_path_factory.mktemp("gpt2"), "gpt2", seed=7, style="keep")


@pytest.fixture(scope="session")
def session_patch():
    with pytest.MonkeyPatch.context() as patch:
        yield patch


@pytest.fixture(scope="session", autouse=True)
def tiny_peer(session_patch, gpt2, llama):
    """The usual peers are tiny models, in every test that runs psc in this process."""
    session_patch.setattr(peer, "USUAL_PEER", gpt2)
    session_patch.setattr(peer, "PEER_OF_GPT2", llama)


@pytest.fixture(scope="session", autouse=True)
def remembered_embeddings(session_patch):
    shortcuts.remember_embeddings(session_patch)


@pytest.fixture(scope="module", autouse=True)
def copied_databases(tmp_path_factory):
    """A file that tests how a database is created overrides this."""
    with pytest.MonkeyPatch.context() as patch:
        shortcuts.copy_new_databases(patch, tmp_path_factory.getbasetemp() / "empty.duckdb")
        yield


@pytest.fixture(scope="module")
def few_seeds():
    """For a file whose tests do not depend on how strong the untrained opponent is."""
    with pytest.MonkeyPatch.context() as patch:
        shortcuts.use_few_seeds(patch)
        yield


@pytest.fixture
def real_peer(monkeypatch):
    """The usual peers go by their names on the hub."""
    monkeypatch.setattr(peer, "USUAL_PEER", tiny.GPT2)
    monkeypatch.setattr(peer, "PEER_OF_GPT2", tiny.SMOLLM2)


@pytest.fixture
def tiny_hub(tmp_path, monkeypatch, llama, gpt2, encoder, real_peer):
    """Works in a folder where the names of the manual's models lead to tiny ones."""
    monkeypatch.chdir(tmp_path)
    language_models = dict.fromkeys((tiny.SMOLLM2, "distilbert/distilgpt2"), llama)
    language_models[tiny.GPT2] = gpt2
    tiny.link_models(tmp_path, language_models | dict.fromkeys(tiny.ENCODERS, encoder))
    monkeypatch.setattr("psc_maps.autoencoders.loading.default_autoencoder", lambda: "hashed")


@pytest.fixture(scope="session")
def smollm2(tmp_path_factory, session_patch):
    folder = tiny.save_chat_model(tmp_path_factory.mktemp("smollm2"), tiny.SMOLLM2)
    shortcuts.remember_tokenizer(session_patch, folder)
    return folder


@pytest.fixture(scope="session")
def smollm3(tmp_path_factory, session_patch):
    folder = tiny.save_chat_model(tmp_path_factory.mktemp("smollm3"), tiny.SMOLLM3)
    shortcuts.remember_tokenizer(session_patch, folder)
    return folder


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


@pytest.fixture(scope="module")
def browsers():
    """Playwright keeps an event loop running, which would stop other modules' `asyncio.run`."""
    with running_browsers() as running:
        yield running


@pytest.fixture
def screen():
    """The browser and its size. The marks in `support.browsers` choose others."""
    return "chromium-desktop"


@pytest.fixture
def tab(browsers, screen, request):
    with browsers.tab(screen) as page:
        yield page
        keep_screenshot(page, request.node.name)
