import pytest

from support.workbench import make_study, running


@pytest.fixture(scope="session")
def tiny_study(tmp_path_factory, llama, corpus):
    return make_study(tmp_path_factory.mktemp("tiny-study"), llama, corpus)


@pytest.fixture(scope="module")
def shared_workbench(tmp_path_factory, tiny_study):
    output = tmp_path_factory.mktemp("explored")
    settings = {
        "decoders": ["continuation", "previous"],
        "options": {"continuation.max_new_tokens": 6},
        "temperature": 1,
        "max_new_tokens": 20,
    }
    with running(tiny_study, output=output, **settings) as client:
        yield client


@pytest.fixture
def workbench(shared_workbench):
    """A client of a workbench that has a tiny model, transcripts and a forecast, but no branch."""
    yield shared_workbench
    shared_workbench.clear()
