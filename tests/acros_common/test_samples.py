import pytest

from acros_common.data import read_lines
from acros_common.samples import sample_path


def test_prose_sample():
    assert all(80 <= len(line.split()) <= 160 for line in read_lines(sample_path("prose.txt")))
    with pytest.raises(FileNotFoundError, match="prose.txt"):
        sample_path("absent.txt")
