import pytest


@pytest.fixture
def write(tmp_path):
    """Write text (as UTF-8, with its line endings untouched) or bytes, and return the path."""

    def write(name, content):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write
