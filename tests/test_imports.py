"""Imports run one way, from the top of each list down."""

import ast
import re
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LEVELS = [
    ["langfir.cli"],
    ["langfir.benchmark", "langfir.analysis"],
    ["langfir.methods", "langfir.metrics", "langfir.plots"],
    ["langfir.discovery", "langfir.baselines", "langfir.readings", "langfir.sae_training"],
    ["langfir.vector", "langfir.sae", "langfir.activations"],
    ["langfir.hooks", "langfir.storage", "langfir.cache"],
    ["acros.cli"],
    ["acros.trainer", "acros.evaluation"],
    ["acros.wsd", "acros.steering", "acros.senses"],
    ["modeling_acros"],
    ["configuration_acros"],
]
SOURCES = [
    *ROOT.glob("*_acros.py"),
    *(p for name in ("acros", "trainer", "langfir") for p in (ROOT / name).rglob("*.py")),
]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def level_of(module):
    return next((i for i, names in enumerate(LEVELS) if any(f"{module}.".startswith(f"{n}.") for n in names)), None)


def test_no_module_imports_from_above():
    faults = []
    for path in SOURCES:
        module = re.sub("^trainer", "acros.trainer", ".".join(path.relative_to(ROOT).with_suffix("").parts))
        for imported in imports_of(path):
            own, other = level_of(module), level_of(imported)
            if (None not in (own, other) and other < own) or ("langfir" in imported and "langfir" not in module):
                faults.append(f"{module} imports {imported}")
    assert not faults


@pytest.mark.parametrize("name", ["modeling_acros.py", "configuration_acros.py"])
def test_the_files_for_the_hub_need_only_torch_and_transformers(name):
    packages = {imported.partition(".")[0] for imported in imports_of(ROOT / name)}
    assert packages - sys.stdlib_module_names <= {"torch", "transformers", "configuration_acros"}
