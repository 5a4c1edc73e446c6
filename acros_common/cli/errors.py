"""Turn bad input into one line on stderr and exit code 2."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def one_line_errors(program: str) -> Iterator[None]:
    """Exit with one line if the block fails on its input: code 2, or 1 for a run that diverged."""
    try:
        yield
    except Exception as error:
        message = _explain(error)
        if message is None:
            raise
        print(f"{program}: {' '.join(message.split())}", file=sys.stderr)
        raise SystemExit(1 if isinstance(error, FloatingPointError) else 2) from None


def _explain(error: Exception) -> str | None:
    """Return what to tell the user, or None for an error that is our fault, which keeps its traceback."""
    # By name: the Hub's HTTP library varies by release, and importing it would slow the answer to a mistyped command.
    kinds = {kind.__name__ for kind in type(error).__mro__}
    if "SafetensorError" in kinds and "deserializ" in str(error):
        return f"{error}; the weights file is damaged, so get a fresh copy"
    if "SafetensorError" in kinds:
        return f"{error}; check the disk space"
    if "TransportError" in kinds:
        from huggingface_hub import constants

        return f"could not reach the Hub at {constants.ENDPOINT} ({error}); check the network, or use local files"
    if isinstance(error, ValueError | OSError | ImportError | FloatingPointError):
        return str(error)
    return None
