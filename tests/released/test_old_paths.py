import importlib

import pytest

import acros
import langfir
from acros.old_paths import OLD_PATHS as OF_ACROS
from acros_common import data
from langfir.old_paths import OLD_PATHS as OF_LANGFIR


def test_every_old_path_imports_and_has_its_renamed_names():
    for path, moved in {**OF_ACROS, **OF_LANGFIR}.items():
        assert set(moved.renamed) <= set(vars(importlib.import_module(path))), path


def test_an_old_module_is_an_attribute_of_its_package_and_holds_the_same_objects():
    assert acros.data.read_rows is data.read_rows
    assert langfir.export.export_gguf is importlib.import_module("langfir.vector.export").export_gguf


def test_a_name_that_never_existed_is_still_missing():
    assert not hasattr(acros, "nonsense")
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("acros.data.nonsense")
