"""The API reference lists every public name, the examples use no other, and every path that users see imports."""

import ast
import pkgutil
import re

import pytest

import acros
import acros.trainer
import langfir
from support.paths import EXAMPLES, ROOT

REFERENCE = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/api/*.md"))
DOCUMENTED = set(re.findall(r"(?:^::: |heading: )([\w.]+)$", REFERENCE, re.MULTILINE))
OUR_PACKAGES = ("acros", "acros_common", "langfir")
PAGES = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("model_cards/*.md"), *EXAMPLES.glob("*.py")]
USER_PAGES = sorted(page for page in PAGES if page.name not in ("development.md", "upgrading.md"))


def our_names_in(script):
    for node in ast.walk(ast.parse(script.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] in OUR_PACKAGES:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) in OUR_PACKAGES:
            yield ast.unparse(node)


@pytest.mark.parametrize("package", [acros, acros.trainer, langfir], ids=lambda package: package.__name__)
def test_every_exported_name_is_in_the_reference(package):
    assert {f"{package.__name__}.{name}" for name in package.__all__} <= DOCUMENTED


@pytest.mark.parametrize("script", sorted(EXAMPLES.glob("*.py")), ids=lambda script: script.name)
def test_an_example_uses_only_names_in_the_reference(script):
    assert set(our_names_in(script)) - DOCUMENTED == set()


def paths_shown_in(page):
    text = page.read_text(encoding="utf-8")
    package = f"(?:{'|'.join(OUR_PACKAGES)})"
    yield from re.findall(rf"(?<![\w./-]){package}(?!\.md\b)(?:\.\w+)+", text)
    for module, names in re.findall(rf"from ({package}[\w.]*) import ([\w, ]+)", text):
        yield from (f"{module}.{name.split()[0]}" for name in names.split(","))


@pytest.mark.parametrize("page", USER_PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_path_that_users_are_shown_imports(page):
    for path in paths_shown_in(page):
        pkgutil.resolve_name(path)
