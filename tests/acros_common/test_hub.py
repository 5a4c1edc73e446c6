import pytest

from acros_common.hub import is_hub_id


@pytest.mark.parametrize("source", ["you/vectors", "org/Qwen2.5-0.5B", "org/model.cpp"])
def test_an_owner_and_a_name_are_a_hub_id(source):
    assert is_hub_id(source)
    assert is_hub_id(source, needs_owner=False)


@pytest.mark.parametrize("source", ["", "./model", "../model", "/model", "~/model", "runs/first/model", ".model"])
def test_a_path_is_no_hub_id(source):
    assert not is_hub_id(source)
    assert not is_hub_id(source, needs_owner=False)


def test_a_lone_name_is_a_hub_id_only_where_no_owner_is_needed():
    assert is_hub_id("gpt2", needs_owner=False)
    assert not is_hub_id("gpt2")


def test_a_listed_suffix_marks_a_file():
    assert not is_hub_id("x/de.safetensors", file_suffixes=(".safetensors",))
