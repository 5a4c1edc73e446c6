"""Optional dependencies."""

import importlib
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Return the imported `module`, or raise an ImportError that says to install our `extra`, which brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"this needs {error.name}; in your clone of acros-langfir, run: pip install '.[{extra}]'"
        ) from error
