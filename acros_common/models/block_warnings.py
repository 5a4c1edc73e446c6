"""Warn when a user counts on a `with` block's hooks where they do not reach: in saved weights, and after its end."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

from acros_common.models.attaching import Hook, Method, wrapping

# A streamer ends just before its `generate` returns, so a thread gets this long to leave.
GRACE_SECONDS = 0.5
CALLER = 3  # the stack level of whoever called a wrapped method
WITH_STATEMENT = 7  # that of the user's `with`, seen from `_Block.close` through two context managers


class _Block:
    """What is done with a model in one block."""

    def __init__(self, thread_warning: str, save_warning: str) -> None:
        self._thread_warning = thread_warning
        self._save_warning = save_warning
        self._earlier_threads = set(threading.enumerate())
        self._calls_changed = threading.Condition()
        self._calls = 0
        self._is_open = True
        self._was_used = False
        self._was_outlived = False

    def generate(self, method: Method, /, *args: object, **kwargs: object) -> object:
        if not self._is_open:  # It was handed to a thread, or a pool, that only now gets to it.
            warnings.warn(self._thread_warning, stacklevel=CALLER)
        self._count_calls(+1)
        try:
            return method(*args, **kwargs)
        finally:
            self._count_calls(-1)

    def save(self, method: Method, /, *args: object, **kwargs: object) -> object:
        self._was_used = True
        warnings.warn(self._save_warning, stacklevel=CALLER)
        return method(*args, **kwargs)

    def _count_calls(self, change: int) -> None:
        with self._calls_changed:
            self._calls += change
            self._calls_changed.notify_all()

    def note_pass(self, module: nn.Module, args: object) -> None:
        if self._is_open:
            self._was_used = True
        elif self._calls:
            self._was_outlived = True

    def close(self) -> None:
        self._is_open = False
        # Such a thread may still be on its way to the model, as one that runs a pipeline is.
        only_started_a_thread = not self._was_used and set(threading.enumerate()) - self._earlier_threads
        with self._calls_changed:
            all_returned = self._calls_changed.wait_for(lambda: not self._calls, GRACE_SECONDS)
        if only_started_a_thread or self._was_outlived or not all_returned:
            warnings.warn(self._thread_warning, stacklevel=WITH_STATEMENT)


@contextmanager
def warning_beyond_block(model: nn.Module, watched: nn.Module, on_thread: str, on_save: str) -> Iterator[None]:
    """Warn `on_save` if `model` is saved inside the block, and `on_thread` if a thread generates past its end.

    `watched` is a module that every forward pass calls.
    """
    block = _Block(on_thread, on_save)

    with (
        wrapping(model, generate=block.generate, generate_batch=block.generate, save_pretrained=block.save),
        watched.register_forward_pre_hook(Hook(block.note_pass)),
    ):
        yield
        block.close()
