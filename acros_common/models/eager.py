"""Set compiled code aside while hooks are on a model: a graph never calls a hook that was added after it was traced."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


class _EagerStance:
    """PyTorch has one stance for the whole process. The first user sets it, and the last to leave puts it back."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._undo = ExitStack()

    def acquire(self) -> None:
        with self._lock:
            if not self._users:
                self._undo.enter_context(torch.compiler.set_stance("force_eager"))
            self._users += 1

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


_stance = _EagerStance()


@contextmanager
def running_eagerly() -> Iterator[None]:
    """Run all compiled code as plain Python inside the block, in every thread. Its graphs are kept for afterwards."""
    _stance.acquire()
    try:
        yield
    finally:
        _stance.release()
