"""Keep a second trainer out of an output folder. The system frees the lock when its process ends, even by a kill."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from storage_acros import holding

LOCK_FILE = "_checkpoint-writer.lock"


@contextmanager
def sole_trainer_in(output_dir: str) -> Iterator[None]:
    """Hold `output_dir` for one run, or raise a FileExistsError if another holds it."""
    Path(output_dir).mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(holding(FileLock(Path(output_dir, LOCK_FILE), timeout=0)))
        except Timeout:
            raise FileExistsError(
                f"another trainer is running in {output_dir}; wait for it to end, or pass another --output_dir"
            ) from None
        yield


def check_no_trainer_in(output_dir: str) -> None:
    """Raise a FileExistsError if a run holds `output_dir`. It makes no folder."""
    if Path(output_dir, LOCK_FILE).exists():
        with sole_trainer_in(output_dir):
            pass
