"""Small model-written files that ship with the package, so that the examples run without a download."""

from pathlib import Path

__all__ = ["sample_path"]


def sample_path(name: str) -> Path:
    """Return the path of a bundled sample, such as ``"prose.txt"``."""
    folder = Path(__file__).parent
    names = sorted(file.name for file in folder.iterdir() if not file.name.startswith(("_", ".", "README")))
    if name not in names:
        raise FileNotFoundError(f"no sample is named {name!r}; use one of: {', '.join(names)}")
    return folder / name
