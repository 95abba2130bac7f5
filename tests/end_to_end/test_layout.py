"""The rules of the layout that lint-imports cannot hold."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest

from support.manual import ROOT

PACKAGES = sorted(ROOT.glob("packages/*"))
NOT_INSTALLED = {"sonar": ["sonar-space"], "fairseq2": ["fairseq2"]}


def imports(package):
    for file in package.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.partition(".")[0]


def plain(name):
    return re.match(r"[\w-]+", name)[0].lower().replace("_", "-")


@pytest.mark.parametrize("package", PACKAGES, ids=lambda folder: folder.name)
def test_a_package_declares_all_that_it_imports_and_patches_none_of_it(package):
    project = tomllib.loads((package / "pyproject.toml").read_text())["project"]
    lists = [project["name"]], project["dependencies"], *project["optional-dependencies"].values()
    declared = {plain(name) for names in lists for name in names}
    sources, imported = packages_distributions() | NOT_INSTALLED, set(imports(package))
    for module in imported - sys.stdlib_module_names:
        assert declared & set(map(plain, sources.get(module, [module]))), module
    assert "unittest" not in imported


def test_only_torch_brings_in_cuda_so_that_its_cpu_build_makes_a_small_install():
    def is_cuda(name):
        return name.startswith(("nvidia-", "cuda-")) or name == "triton"

    packages = tomllib.loads((ROOT / "uv.lock").read_text())["package"]
    users = {
        package["name"]
        for package in packages
        if any(is_cuda(needed["name"]) for needed in package.get("dependencies", ()))
    }
    assert {name for name in users if not is_cuda(name)} == {"torch"}
