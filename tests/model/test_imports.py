"""import-linter holds the packages to their layers. It cannot read single modules, so these files are held here."""

import ast
import sys

import pytest

from support.paths import ROOT

LIBRARIES = {"torch", "transformers", "huggingface_hub", "safetensors", "filelock"}
SIBLINGS = {
    "hub_acros",
    "storage_acros",
    "backbone_acros",
    "cache_acros",
    "configuration_acros",
    "origin_acros",
    "reader_acros",
    "saving_acros",
}


def packages_imported_by(module):
    for node in ast.walk(ast.parse((ROOT / f"{module}.py").read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.partition(".")[0]


def test_the_model_imports_all_its_siblings():
    """Transformers 5.0 copies only the files that the main one imports."""
    assert set(packages_imported_by("modeling_acros")) - sys.stdlib_module_names - LIBRARIES == SIBLINGS


@pytest.mark.parametrize("module", sorted(SIBLINGS))
def test_a_sibling_needs_only_what_comes_with_transformers(module):
    assert set(packages_imported_by(module)) - sys.stdlib_module_names <= LIBRARIES | SIBLINGS
