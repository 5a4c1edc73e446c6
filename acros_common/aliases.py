"""Keep a module's old import path working after it has moved, from a table instead of stub files."""

import importlib
import pkgutil
import sys
from collections.abc import Mapping, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType


class Moved:
    """Where an old module's names went: into `modules`, or for each `renamed` one, to "module:NewName"."""

    def __init__(self, *modules: str, **renamed: str) -> None:
        self.modules = modules
        self.renamed = renamed

    def names(self) -> dict[str, object]:
        """Return every public name, under its old spelling. Of two modules with one name, the first wins."""
        names: dict[str, object] = {}
        for module in reversed(self.modules):
            names.update(vars(importlib.import_module(module)))
        names.update({name: pkgutil.resolve_name(target) for name, target in self.renamed.items()})
        return {name: value for name, value in names.items() if not name.startswith("_")}


class _OldPathImporter(MetaPathFinder, Loader):
    def __init__(self, old_paths: Mapping[str, Moved]) -> None:
        self.old_paths = old_paths

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        # As a package, since an old path may have others below it.
        return ModuleSpec(name, self, is_package=True) if name in self.old_paths else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(self.old_paths[module.__name__].names())


def keep_old_paths(package: str, old_paths: Mapping[str, Moved]) -> None:
    """Make each of `old_paths` importable, and an attribute of `package`. None is loaded until it is asked for."""

    def old_module(name: str) -> ModuleType:
        if f"{package}.{name}" not in old_paths:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return importlib.import_module(f"{package}.{name}")

    # First, or a folder that an upgrade left behind, with nothing but __pycache__ in it, would be imported instead.
    sys.meta_path.insert(0, _OldPathImporter(old_paths))
    vars(sys.modules[package])["__getattr__"] = old_module
