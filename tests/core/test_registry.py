"""Plugins are found by name, and a missing or broken one gets a clear error."""

from importlib.metadata import EntryPoint, entry_points

import pytest

from psc_core import PscError, plugins
from psc_core.registry import installed
from support.synthetic import Plugin


def test_a_plugin_that_fails_to_import_breaks_nothing_else(monkeypatch):
    points = [EntryPoint("broken", "no_such_module", "psc"), *entry_points(group="psc")]
    monkeypatch.setattr(installed, "entry_points", lambda group: points)
    registry = plugins.__wrapped__()
    assert registry.problems() == [
        ("broken", "Failed to load: ModuleNotFoundError: No module named 'no_such_module'")
    ]
    assert registry.find("decoder", "continuation").plugin == "psc-capture"


def test_a_name_registered_twice_is_an_error_that_names_both_plugins():
    registry = installed.Registry()
    registry.add("one", Plugin())
    registry.add("other", Plugin())
    with pytest.raises(PscError, match="registered by both one and other"):
        registry.find("decoder", "echo")


def test_every_built_in_that_is_missing_gets_the_line_that_installs_it():
    for entry in (entry for kind in installed.KINDS for entry in plugins().of_kind(kind)):
        if entry.plugin in ("psc-capture", "psc-maps", "psc-eval") and " " not in entry.name:
            with pytest.raises(PscError, match=f"pip install .*/packages/{entry.plugin}$"):
                installed.Registry().find(entry.kind, entry.name)
