"""Steer `generate_batch`, whose manager packs pieces of many requests into one row, in a thread of its own.

A pass is not told where each prompt ends. That is read from the manager's requests, for which Transformers has no
public way, so all that depends on its private names is in this file.
"""

import itertools
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch import nn
from transformers.generation.continuous_batching import ContinuousBatchingManager, PagedAttentionCache, RequestState

from acros_common.models.attaching import Method, wrapping
from langfir.vector.segments import Segment, steps_up_to

# A CUDA graph is replayed without hooks. An asynchronous batch is built before the last one's tokens are known.
BYPASSING_SETTINGS = ("use_cuda_graph", "use_async_batching")
# A shared block holds states that were steered, or left alone, for the steps of another request.
SHARING_SETTINGS = ("allow_block_sharing", "_allow_block_sharing", "_use_prefix_sharing")
SHARING_WARNING = (
    "this model's continuous batching manager shares cached prefixes, which mixes steered and unsteered states; "
    "start it inside the `with` block, or with allow_block_sharing=False"
)
UNFINISHED_WARNING = (
    "continuous batching has unfinished requests at the end of `with vector.apply(model)`, and the rest of them is "
    "not steered; collect their results inside the block, or use langfir.generate"
)
WITH_STATEMENT = 6  # the stack level of the user's `with`, seen through two context managers


def is_paged(inputs: Mapping[str, object]) -> bool:
    """Return whether a decoder's `inputs` are a pass of continuous batching."""
    return any(isinstance(inputs.get(name), PagedAttentionCache) for name in ("cache", "past_key_values"))


def request_segments() -> list[Segment]:
    """Return a segment for each request in the pass that this thread's manager is running. Padding may follow."""
    manager = _manager_in(threading.current_thread())
    if manager is None:
        raise ValueError(
            "cannot steer this pass of continuous batching, which is not in a manager's thread; "
            "call model.generate_batch, or start the manager without calling its warmup"
        )
    processor = manager.batch_processor
    batch = getattr(processor, "inputs_and_outputs", processor)
    requests = [getattr(entry, "state", entry) for entry in batch.requests_in_batch]
    bounds = batch.cumulative_seqlens_q[: len(requests) + 1].tolist()
    lengths = [end - start for start, end in itertools.pairwise(bounds)]
    return [_segment(request, length) for request, length in zip(requests, lengths, strict=True)]


def _segment(request: RequestState, length: int) -> Segment:
    # A request that was put back for lack of memory has its earlier answer among its initial tokens.
    prompt_length = request._true_initial_tokens or len(request.initial_tokens)
    end = request.position_offset
    start = min(end - length, prompt_length)  # The prompt's earlier tokens are of no use, and may be many.
    text = (request.initial_tokens + request.generated_tokens)[start:end]
    return Segment(steps_up_to(end - prompt_length, length), torch.tensor([text]))


@contextmanager
def steerable_managers(model: nn.Module) -> Iterator[None]:
    """Set up the managers that are made inside the block so that hooks reach them. Refuse one that is out of reach."""
    for manager in _running_managers(model):
        _check_in_reach(manager)
    with wrapping(model, init_continuous_batching=_steerable_manager):
        yield
    if any(map(_has_requests, _running_managers(model))):
        warnings.warn(UNFINISHED_WARNING, stacklevel=WITH_STATEMENT)


def _steerable_manager(make: Method, /, *args: object, **kwargs: object) -> ContinuousBatchingManager:
    manager: ContinuousBatchingManager = make(*args, **kwargs)
    if manager.is_running():
        return manager
    if _first_in_use(manager, BYPASSING_SETTINGS + SHARING_SETTINGS):
        manager.batch_processor = None  # One that was kept from an earlier call builds its cache again.
    for holder in _holders_of_settings(manager):
        for name in BYPASSING_SETTINGS + SHARING_SETTINGS:
            if hasattr(holder, name):
                setattr(holder, name, False)
    manager.warmed_up = True  # There is no graph to capture.
    return manager


def _check_in_reach(manager: ContinuousBatchingManager) -> None:
    bypassing = _first_in_use(manager, BYPASSING_SETTINGS)
    if bypassing:
        raise ValueError(
            f"this model's continuous batching manager runs with {bypassing}, which steering cannot follow; "
            "stop it, and start one, or call generate_batch, inside the `with` block"
        )
    if _first_in_use(manager, SHARING_SETTINGS):
        warnings.warn(SHARING_WARNING, stacklevel=WITH_STATEMENT + 1)


def _first_in_use(manager: ContinuousBatchingManager, names: Sequence[str]) -> str | None:
    for holder, name in itertools.product(_holders_of_settings(manager), names):
        setting = getattr(holder, name, False)
        is_on = any(setting) if isinstance(setting, tuple) else setting
        if is_on:
            return name
    return None


def _holders_of_settings(manager: ContinuousBatchingManager) -> list[object]:
    """Early releases keep the settings on the manager, and later ones in its own copy of a config."""
    return [manager, getattr(manager, "continuous_batching_config", None)]


def _has_requests(manager: ContinuousBatchingManager) -> bool:
    processor = manager.batch_processor
    return not manager.input_queue.empty() or (processor is not None and processor.scheduler.has_pending_requests())


def _running_managers(model: nn.Module) -> list[ContinuousBatchingManager]:
    managers = map(_manager_in, threading.enumerate())
    return [manager for manager in managers if manager is not None and manager.model in model.modules()]


def _manager_in(thread: threading.Thread) -> ContinuousBatchingManager | None:
    owner = getattr(getattr(thread, "_target", None), "__self__", None)
    return owner if isinstance(owner, ContinuousBatchingManager) else None
