"""The one way to change or read a model while it runs, and leave it as it was.

An edit is a list of `Hook`s: modules, each with a function of a value and the `Pass`. `attach` alone knows of threads
and tasks, rows and beams, steps, compiling, copies and removal. docs/model.md says which calls an edit reaches.

Every hook is a wrapper around a method, set on the instance. Unlike PyTorch's own hooks, a wrapper also sees a direct
call of `forward`, as PEFT makes, and comes before any recorder of hidden states.
"""

import functools
import inspect
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from acros_common.continuous_batching import (
    check_managers_done,
    check_managers_in_reach,
    is_paged,
    running_pass,
    within_reach,
)
from acros_common.passes import GenerateCall, Pass, PassReader, ids_among, no_pass

Method = Callable[..., Any]
Wrapper = Callable[..., Any]  # Called with the method that it wraps, and then that method's arguments.
AnyEdit = TypeVar("AnyEdit")

SAVE_WARNING = (
    "save_pretrained writes the model without its edits, which are only hooks. To keep a vector in the weights, use "
    "`langfir export --format merged`, and for a word edit, edit.merge(model). Otherwise apply the edit again"
)
PER_CALL_REMEDY = "langfir.generate(model, vector, ...) or acros.generate(model, edit, ...)"


class Inputs(NamedTuple):
    """The arguments of a module's call."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Hook(NamedTuple):
    """Passes the output of `module`, or the first of its outputs, through `change`.

    Attributes:
        on_inputs: pass its `Inputs` instead.
        prompts: which of a batch's prompts it is for; None is all. To `change`, the others look like padding.
    """

    module: nn.Module
    change: Callable[[Any, Pass], Any]
    on_inputs: bool = False
    prompts: tuple[bool, ...] | None = None


def row_by_row(edits: Sequence[AnyEdit | None], hooks_of: Callable[[AnyEdit], Iterable[Hook]]) -> list[Hook]:
    """Return the hooks of one edit, or None, for each prompt of a batch."""
    hooks = []
    for edit in dict.fromkeys(edits):
        if edit is not None:
            prompts = tuple(other is edit for other in edits)
            hooks += [hook._replace(prompts=None if all(prompts) else prompts) for hook in hooks_of(edit)]
    return hooks


@contextmanager
def attach(
    model: nn.Module, hooks: Iterable[Hook], shared: bool = False, around_generate: Wrapper | None = None
) -> Iterator[None]:
    """Apply `hooks` to the calls of `model` that this thread or async task makes inside the block.

    With `shared`, they also reach other threads that have no edits of their own, such as a streamer's.
    `around_generate(model, *args, **kwargs)` runs in place of `generate`, and may call that as often as it needs.
    """
    attachment = _Attachment(model, list(hooks), shared, around_generate)
    with attachment.opened():
        yield


def changing_outputs(
    model: nn.Module, changes: Mapping[nn.Module, Callable[[Tensor], Tensor]]
) -> AbstractContextManager[None]:
    """As `attach`, for functions that need no `Pass`."""
    return attach(model, [Hook(module, _without_pass(change)) for module, change in changes.items()])


def _without_pass(change: Callable[[Tensor], Tensor]) -> Callable[[Tensor, Pass], Tensor]:
    return lambda value, _: change(value)


#: The attachments that the running thread or task is inside, outermost first.
_inside: ContextVar[tuple["_Attachment", ...]] = ContextVar("attachments", default=())
_open_and_shared: set["_Attachment"] = set()
_lock = threading.RLock()


class _Running(threading.local):
    """What one thread is doing with a model. No task can come between a call's start and its end."""

    def __init__(self) -> None:
        self.call: GenerateCall | None = None
        self.unseen_call: GenerateCall | None = None  # of a `generate` that was looked up before the block
        self.is_in_pass = False
        self.current = no_pass()  # It outlasts the pass, for gradient checkpointing.


class _Attachment:
    """One use of `attach`. Its wrappers stay until the block, and every call that began in it, has ended."""

    def __init__(self, model: nn.Module, hooks: list[Hook], shared: bool, around_generate: Wrapper | None) -> None:
        self.hooks = hooks
        self.around_generate = around_generate
        self.shared = shared
        self.owners = [module for module in model.modules() if hasattr(type(module), "save_pretrained")]
        self.thread = threading.get_ident()
        self.chain = (*_inside.get(), self)
        self.is_open = False
        self.has_rival = False  # Another thread or task has had a shared block open on this model at the same time.
        self.running = _Running()
        self.reader = PassReader()
        self.installed = _Shared(self._install)

    @contextmanager
    def opened(self) -> Iterator[None]:
        if self.shared:
            check_managers_in_reach(self.owners)
        with self.installed.held():
            self._open()
            try:
                yield
            finally:
                self._close()
        if self.shared:
            check_managers_done(self.owners)

    def _open(self) -> None:
        self.is_open = True
        _inside.set(self.chain)
        if self.shared:
            with _lock:
                for other in _open_and_shared:
                    if other not in self.chain and self._shares_a_model_with(other):
                        self.has_rival = other.has_rival = True
                _open_and_shared.add(self)

    def _close(self) -> None:
        self.is_open = False
        _inside.set(tuple(other for other in _inside.get() if other.is_open))  # Blocks may end in any order.
        with _lock:
            _open_and_shared.discard(self)

    def _shares_a_model_with(self, other: "_Attachment") -> bool:
        return not set(self.owners).isdisjoint(other.owners)

    # Which calls it reaches.

    def _is_own(self) -> bool:
        return self.is_open and self in _inside.get()

    def _adopts_thread(self) -> bool:
        """Return whether it reaches a call that is not inside its block. Its own thread's are another task's."""
        if not self.shared or threading.get_ident() == self.thread:
            return False
        if self in _inside.get():  # As with `asyncio.to_thread`.
            return True
        if any(map(self._shares_a_model_with, _inside.get())):
            return False
        self._check_has_no_rival()
        return True

    def _check_has_no_rival(self) -> None:
        if self.has_rival:
            raise ValueError(
                "several `with ...apply(model)` blocks are open at once, so a call from another thread could be "
                f"anyone's; have that thread call {PER_CALL_REMEDY}"
            )

    def _is_active(self) -> bool:
        return self.running.is_in_pass or self.running.call is not None or self._is_own()

    # The wrappers.

    def _install(self, undo: ExitStack) -> None:
        if self.hooks:
            undo.enter_context(_eager_stance.held())
        elif self.around_generate is None:
            return
        for hook in self.hooks:
            undo.enter_context(_wrapping(hook.module, "forward", functools.partial(self._run_hook, hook)))
        for owner in self.owners:
            wrappers: dict[str, Wrapper] = {
                "generate": functools.partial(self._generate, owner),
                "prepare_inputs_for_generation": self._prepare_inputs,
                "heal_tokens": self._heal_tokens,
                "init_continuous_batching": self._init_continuous_batching,
                "save_pretrained": self._save,
            }
            if self.hooks and isinstance(owner, PreTrainedModel):
                wrappers["forward"] = functools.partial(self._forward, _positional_names(type(owner).forward))
            for name, wrapper in wrappers.items():
                if hasattr(type(owner), name):
                    undo.enter_context(_wrapping(owner, name, wrapper))

    def _generate(self, owner: nn.Module, method: Method, /, *args: Any, **kwargs: Any) -> Any:
        """A thread that was handed this method inside the block is edited even if it only starts afterwards."""
        running = self.running
        if running.call is None and not self._is_own() and not self._adopts_thread():
            return method(*args, **kwargs)
        outer_call, running.call = running.call, GenerateCall.of(owner, args, kwargs)  # A model may draft for itself.
        token = _inside.set(tuple(dict.fromkeys((*self.chain, *_inside.get()))))
        try:
            with self.installed.held():
                if self.around_generate is not None and outer_call is None:
                    return self.around_generate(owner, *args, **kwargs)
                return method(*args, **kwargs)
        finally:
            _inside.reset(token)
            running.call = outer_call

    def _prepare_inputs(self, method: Method, /, *args: Any, **kwargs: Any) -> Any:
        running = self.running
        if running.call is None and self.around_generate is not None and self._is_own():
            raise ValueError("this `generate` was looked up before the block; call model.generate inside it")
        if running.call is None and kwargs.get("is_first_iteration"):
            is_anothers = threading.get_ident() == self.thread and not self._is_own()
            running.unseen_call = _NOT_OURS if is_anothers else GenerateCall.of(self.owners[0], args, kwargs)
        elif running.call is None and running.unseen_call is None:
            running.unseen_call = _NOT_OURS  # It was under way before the block began.
        call = running.call or running.unseen_call
        if call is not None and call is not _NOT_OURS:
            call.expect_pass(ids_among(args, kwargs), kwargs.get("attention_mask"))
        return method(*args, **kwargs)

    def _heal_tokens(self, method: Method, /, *args: Any, **kwargs: Any) -> Any:
        prompt = method(*args, **kwargs)  # It is tokenized again, so its length may change.
        if self.running.call is not None:
            self.running.call.prompt, self.running.call.prompt_length = prompt, prompt.shape[1]
        return prompt

    def _forward(self, positional_names: Sequence[str], method: Method, /, *args: Any, **kwargs: Any) -> Any:
        """The outermost model that is given a text begins the pass."""
        running = self.running
        inputs = dict(zip(positional_names, args, strict=False)) | kwargs
        has_text = inputs.get("input_ids") is not None or inputs.get("inputs_embeds") is not None
        if running.is_in_pass or not has_text or not (self._is_active() or self._adopts_pass()):
            return method(*args, **kwargs)
        if is_paged(inputs):
            running.current = running_pass()
        else:
            unseen = running.unseen_call
            call = running.call or (unseen if unseen is not None and unseen.expects_pass else None)
            running.current = self.reader.read(inputs, call)
        running.is_in_pass = True
        try:
            output = method(*args, **kwargs)
        finally:
            running.is_in_pass = False
        self.reader.remember(running.current, output)
        return output

    def _adopts_pass(self) -> bool:
        return self.is_open and self.running.unseen_call is not _NOT_OURS and self._adopts_thread()

    def _run_hook(self, hook: Hook, method: Method, /, *args: Any, **kwargs: Any) -> Any:
        if not self._is_active():
            return method(*args, **kwargs)
        current, rows = self.running.current, None
        if hook.prompts is not None:
            current, rows = current.only(hook.prompts)
        if hook.on_inputs:
            args, kwargs = hook.change(Inputs(args, kwargs), current)
            return method(*args, **kwargs)
        output = method(*args, **kwargs)
        value = output if isinstance(output, Tensor) else output[0]
        changed = hook.change(value, current)
        if rows is not None and changed is not value:
            changed = torch.where(rows[..., None].to(value.device), changed, value)
        return changed if isinstance(output, Tensor) else (changed, *output[1:])

    def _init_continuous_batching(self, method: Method, /, *args: Any, **kwargs: Any) -> Any:
        if not self._is_active() and not self._adopts_thread():
            return method(*args, **kwargs)
        if self.around_generate is not None:
            raise ValueError("the guard cannot go back in continuous batching; pass guard=False to steer every token")
        if not self.shared:
            raise ValueError(
                'continuous batching (cache_implementation="paged") runs in a thread of its own, which an edit of '
                "one call does not reach; call model.generate_batch inside `with ...apply(model)`"
            )
        self._check_has_no_rival()
        return within_reach(method(*args, **kwargs))

    def _save(self, method: Method, /, *args: Any, **kwargs: Any) -> Any:
        if self.shared and self._is_own():
            warnings.warn(SAVE_WARNING, stacklevel=3)
        return method(*args, **kwargs)


_NOT_OURS = GenerateCall(0, None)  # Stands for a call of `generate` that the block does not reach.


@functools.cache
def _positional_names(forward: Method) -> list[str]:
    return list(inspect.signature(forward).parameters)[1:]


class _Shared:
    """Something that its first user sets up and its last takes down, in whatever order they come and go."""

    def __init__(self, set_up: Callable[[ExitStack], object]) -> None:
        self._set_up = set_up
        self._users = 0
        self._undo = ExitStack()

    @contextmanager
    def held(self) -> Iterator[None]:
        with _lock:
            if not self._users:
                with ExitStack() as undo:
                    self._set_up(undo)
                    self._undo = undo.pop_all()
            self._users += 1
        try:
            yield
        finally:
            with _lock:
                self._users -= 1
                if not self._users:
                    self._undo.close()


# A graph never calls what was added after it was traced. PyTorch has one stance for the whole process.
_eager_stance = _Shared(lambda undo: undo.enter_context(torch.compiler.set_stance("force_eager")))


class _WrappedMethod:
    """A method inside its wrappers. It never changes, so a thread that has looked it up keeps those it saw."""

    def __init__(self, original: Method, is_inherited: bool, wrappers: tuple[Wrapper, ...]) -> None:
        functools.update_wrapper(self, original, updated=())  # Transformers reads the signature.
        self.original = original
        self.is_inherited = is_inherited
        self.wrappers = wrappers
        self._call = functools.reduce(lambda method, wrapper: functools.partial(wrapper, method), wrappers, original)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __reduce__(self) -> tuple[Method, tuple[Method]]:
        """A deep copy or a pickle of the model, where no one would remove the wrappers, gets the bare method."""
        return _unchanged, (self.original,)


def _unchanged(method: Method) -> Method:
    return method


@contextmanager
def _wrapping(owner: nn.Module, name: str, wrapper: Wrapper) -> Iterator[None]:
    """Inside the block, the method `name` runs as `wrapper(method, *args, **kwargs)`. The caller holds `_lock`."""
    method = getattr(owner, name)
    if not isinstance(method, _WrappedMethod):
        method = _WrappedMethod(method, name not in vars(owner), ())
    vars(owner)[name] = _WrappedMethod(method.original, method.is_inherited, (*method.wrappers, wrapper))
    try:
        yield
    finally:
        method = vars(owner).get(name)
        if isinstance(method, _WrappedMethod):  # If not, it was replaced meanwhile, as PEFT's prompt tuning does.
            others = tuple(other for other in method.wrappers if other is not wrapper)
            if others:
                vars(owner)[name] = _WrappedMethod(method.original, method.is_inherited, others)
            elif method.is_inherited:
                del vars(owner)[name]
            else:
                vars(owner)[name] = method.original
