from importlib.metadata import EntryPoint, entry_points

import pytest

from psc_core import PscError, plugins
from psc_core.registry import installed as registry
from support.synthetic import Plugin


def test_a_plugin_that_fails_to_import_breaks_nothing_else(monkeypatch):
    points = [EntryPoint("broken", "no_such_module", "psc"), *entry_points(group="psc")]
    monkeypatch.setattr(registry, "entry_points", lambda group: points)
    found = plugins.__wrapped__()
    assert found.problems() == [
        ("broken", "Failed to load: ModuleNotFoundError: No module named 'no_such_module'")
    ]
    assert found.find("decoder", "continuation").plugin == "psc-capture"


def test_a_duplicate_name_is_an_error_that_names_both():
    found = registry.Registry()
    found.add("one", Plugin())
    found.add("other", Plugin())
    with pytest.raises(PscError, match="registered by both one and other"):
        found.find("decoder", "echo")


def test_every_built_in_that_is_missing_gets_the_line_that_installs_it():
    for entry in plugins().registrations:
        if entry.plugin in ("psc-capture", "psc-maps", "psc-eval") and " " not in entry.name:
            with pytest.raises(PscError, match=f"pip install .*/packages/{entry.plugin}$"):
                registry.Registry().find(entry.kind, entry.name)
