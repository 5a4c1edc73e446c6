"""Let hooks reach `generate_batch`, whose manager packs pieces of many requests into one row, in a thread of its own.

A pass is not told where each prompt ends. That is read from the manager's requests, for which Transformers has no
public way, so all that depends on its private names is in this file.
"""

import itertools
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import nn
from transformers.generation.continuous_batching import ContinuousBatchingManager, PagedAttentionCache, RequestState

from acros_common.passes import CACHE_NAMES, Pass, no_pass, steps_up_to

SETTINGS_OUT_OF_REACH = (
    "use_cuda_graph",  # A graph is replayed without hooks.
    "use_async_batching",  # A batch is built before the last one's tokens are known.
    *("allow_block_sharing", "_allow_block_sharing", "_use_prefix_sharing"),  # Another request's steps filled them.
)
CONTEXT_TOKENS = 64  # of a prompt, before those in the pass. A word is shorter, and the rest may be long.


def is_paged(inputs: Mapping[str, object]) -> bool:
    """Return whether a model's `inputs` are a pass of continuous batching."""
    return any(isinstance(inputs.get(name), PagedAttentionCache) for name in CACHE_NAMES)


def running_pass() -> Pass:
    """Return the pass that this thread's manager is running."""
    manager = _manager_in(threading.current_thread())
    if manager is None:
        raise ValueError(
            "cannot edit this pass of continuous batching, which is not in a manager's thread; "
            "call model.generate_batch, or start the manager without calling its warmup"
        )
    processor = manager.batch_processor
    batch = getattr(processor, "inputs_and_outputs", processor)
    requests = [getattr(entry, "state", entry) for entry in batch.requests_in_batch]
    bounds = batch.cumulative_seqlens_q[: len(requests) + 1].tolist()
    lengths = [end - start for start, end in itertools.pairwise(bounds)]
    return replace(no_pass(), requests=list(map(_pass_of, requests, lengths)))


def _pass_of(request: RequestState, length: int) -> Pass:
    # A request that was put back for lack of memory has its earlier answer among its initial tokens.
    prompt_length = request._true_initial_tokens or len(request.initial_tokens)
    tokens = request.initial_tokens + request.generated_tokens
    end = request.position_offset
    start = max(0, min(end - length, prompt_length) - CONTEXT_TOKENS)
    next_ids = torch.tensor([tokens[end:prompt_length]]) if end < prompt_length else None
    steps = steps_up_to(end - prompt_length, length)
    return Pass(torch.tensor([tokens[start:end]]), torch.arange(start, end)[None], steps, next_ids)


def within_reach(manager: ContinuousBatchingManager) -> ContinuousBatchingManager:
    """Return `manager`, set up so that hooks reach it if it has not started yet."""
    if manager.is_running():
        return manager
    if _first_in_use(manager, SETTINGS_OUT_OF_REACH):
        manager.batch_processor = None  # One that was kept from an earlier call builds its cache again.
    for holder, name in itertools.product(_holders_of_settings(manager), SETTINGS_OUT_OF_REACH):
        if hasattr(holder, name):
            setattr(holder, name, False)
    manager.warmed_up = True  # There is no graph to capture.
    return manager


def check_managers_in_reach(models: Sequence[nn.Module]) -> None:
    """Raise a ValueError if a manager of one of `models` is running in a way that hooks cannot follow."""
    for manager in _running_managers(models):
        if setting := _first_in_use(manager, SETTINGS_OUT_OF_REACH):
            setting = "allow_block_sharing" if "sharing" in setting else setting  # Its public name.
            raise ValueError(
                f"this model's continuous batching manager runs with {setting}, which edits cannot follow; "
                "stop it, and start one, or call generate_batch, inside the `with` block"
            )


def check_managers_done(models: Sequence[nn.Module]) -> None:
    """Raise a ValueError if a manager of one of `models` has requests whose rest would not be edited."""
    if any(map(_has_requests, _running_managers(models))):
        raise ValueError(
            "continuous batching has unfinished requests at the end of `with ...apply(model)`, and the rest of them "
            "is not edited; collect their results inside the block"
        )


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


def _running_managers(models: Sequence[nn.Module]) -> list[ContinuousBatchingManager]:
    managers = map(_manager_in, threading.enumerate())
    return [manager for manager in managers if manager is not None and manager.model in models]


def _manager_in(thread: threading.Thread) -> ContinuousBatchingManager | None:
    owner = getattr(getattr(thread, "_target", None), "__self__", None)
    return owner if isinstance(owner, ContinuousBatchingManager) else None
