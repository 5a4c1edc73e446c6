"""Attach hooks and method wrappers to a model for a while. Threads may overlap, and copies of the model get neither."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from torch import nn

Method = Callable[..., object]
Wrapper = Callable[..., object]  # Called with the method that it wraps, and then that method's arguments.


class Hook:
    """A module's hook that does nothing in a deep copy or a pickle of the module, where no one would remove it."""

    def __init__(self, function: Callable[..., object] | None = None) -> None:
        self._function = function

    def __call__(self, *args: object) -> object:
        return None if self._function is None else self._function(*args)

    def __reduce__(self) -> tuple[type["Hook"], tuple[()]]:
        return Hook, ()


class _WrappedMethod:
    """A method inside its wrappers. It never changes, so a thread that has looked it up keeps those it saw."""

    def __init__(self, original: Method, is_inherited: bool, wrappers: tuple[Wrapper, ...]) -> None:
        functools.update_wrapper(self, original, updated=())  # Transformers reads the signature.
        self.original = original
        self.is_inherited = is_inherited
        self.wrappers = wrappers

    def __call__(self, /, *args: object, **kwargs: object) -> object:
        method = self.original
        for wrapper in self.wrappers:
            method = functools.partial(wrapper, method)
        return method(*args, **kwargs)

    def __reduce__(self) -> tuple[Method, tuple[Method]]:
        """A copy of the model gets the bare method, which copying binds to the copy."""
        return _unchanged, (self.original,)


def _unchanged(method: Method) -> Method:
    return method


_lock = threading.Lock()


@contextmanager
def wrapping(model: nn.Module, **wrappers: Wrapper) -> Iterator[None]:
    """Inside the block, each method named by a keyword runs as `wrapper(method, *args, **kwargs)`.

    That holds for every module of `model` that has the method, since a PEFT or ACROS model holds other models.
    """
    owners = [module for module in model.modules() if hasattr(type(module), "save_pretrained")]
    with ExitStack() as undo:
        for owner in owners:
            for name, wrapper in wrappers.items():
                if hasattr(type(owner), name):
                    _add_wrapper(owner, name, wrapper)
                    undo.callback(_remove_wrapper, owner, name, wrapper)
        yield


def _add_wrapper(owner: nn.Module, name: str, wrapper: Wrapper) -> None:
    with _lock:
        method = getattr(owner, name)
        if not isinstance(method, _WrappedMethod):
            method = _WrappedMethod(method, name not in vars(owner), ())
        vars(owner)[name] = _WrappedMethod(method.original, method.is_inherited, (*method.wrappers, wrapper))


def _remove_wrapper(owner: nn.Module, name: str, wrapper: Wrapper) -> None:
    with _lock:
        method = vars(owner).get(name)
        if not isinstance(method, _WrappedMethod):  # It was replaced meanwhile, as PEFT's prompt tuning does.
            return
        others = tuple(other for other in method.wrappers if other is not wrapper)
        if others:
            vars(owner)[name] = _WrappedMethod(method.original, method.is_inherited, others)
        elif method.is_inherited:
            del vars(owner)[name]
        else:
            vars(owner)[name] = method.original
