"""Generate under the guard: let the model write, and where an answer goes wrong, go back and steer a few tokens.

All the writing is done by the model's own `generate`, with no hook until something is wrong. So an answer that is right
is the plain model's, token for token, and comes at its speed. A fault ends the call. The next one goes on from the
answers so far, with the KV cache cut back where it can be, and else read again.

Shapes: B batch, J tokens so far, V vocabulary, H heads, E the width of a head.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import (
    DynamicCache,
    LogitsProcessorList,
    MaxTimeCriteria,
    PreTrainedModel,
    PreTrainedTokenizerBase,
    StoppingCriteriaList,
    StopStringCriteria,
)
from transformers.cache_utils import DynamicLayer

from acros_common.hooks import Hook, attach
from acros_common.passes import CACHE_NAMES, Pass, cache_among, ids_among
from langfir.guard.answer import UNSTEERED, Answer, Correction, ThinkingControl
from langfir.guard.wanted import Wanted, wanted_language
from langfir.vector.operators import Operator
from langfir.vector.steering import Steering

EVERY_TOKEN = "pass guard=False to steer every token"
TRANSFORMERS_NEW_TOKENS = 20  # What `generate` writes if no limit is set.


class Report(NamedTuple):
    """The language that one answer was held to, or None if the guard stood down, and what was corrected."""

    language: str | None = None
    corrections: tuple[Correction, ...] = ()


@dataclass(frozen=True, eq=False)
class Guarding:
    """What guards a chat: an operator for each language.

    Attributes:
        fixed: the language of every answer, unless the user asks for another. With None, it is the user's own.
    """

    operator_of: Callable[[str], Operator]
    languages: Sequence[str]
    tokenizer: PreTrainedTokenizerBase
    fixed: str | None = None
    strength: float = 1.0
    steer_thinking: bool = False

    def __post_init__(self) -> None:
        Steering(self.operator_of(self.languages[0]), self.strength).changes  # noqa: B018  It checks the strength.

    def wanted(self, user_turns: Sequence[str], system: str) -> Wanted | None:
        """Return what to hold an answer to, or None to stand down."""
        found = wanted_language(user_turns, "" if self.fixed else system)
        if self.fixed and not (found and found.is_asking):
            found = Wanted(self.fixed, also=found.also if found else frozenset())
        if found is None or not self.strength:
            return None
        # A regional variety that the guard was given stands for its language. Another script does not.
        varieties = [code for code in self.languages if _without_region(code) == _without_region(found.language)]
        return found._replace(language=max(varieties, key=len)) if varieties else None

    def around_generate(self, model: PreTrainedModel, *args: Any, **kwargs: Any) -> Any:
        """Return what `model.generate` does, with every row guarded."""
        return generate_guarded(model, [self], args, kwargs)[0]


def _without_region(code: str) -> list[str]:
    language, *subtags = code.split("-")
    return [language, *(subtag for subtag in subtags if len(subtag) == 4)]


def generate_guarded(
    model: PreTrainedModel, guardings: Sequence[Guarding | None], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Any, list[Report]]:
    """Return the output of `model.generate(*args, **kwargs)` and a report for each of its rows.

    Args:
        guardings: one for each prompt, or one for all.
    """
    call = _Call(model, guardings, args, kwargs)
    output = call.run()
    return output, [Report(row.watcher.language if row.watcher else None, tuple(row.corrections)) for row in call.rows]


class _Call:
    """One guarded call of `generate`, as rounds of plain ones."""

    def __init__(
        self,
        model: PreTrainedModel,
        guardings: Sequence[Guarding | None],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> None:
        self.model = model
        self.tokenizer = next(guarding.tokenizer for guarding in guardings if guarding)
        self.options = {**dict(zip(("inputs", "generation_config"), args, strict=False)), **kwargs}
        ids = ids_among(args, kwargs)
        if ids is None or kwargs.get("inputs_embeds") is not None or len(args) > 2:
            raise ValueError(
                f"the guard reads the prompt, so it needs input_ids, and keywords for the rest; {EVERY_TOKEN}"
            )
        if self._option("cache_implementation") == "paged":
            raise ValueError(f"the guard cannot go back in continuous batching; {EVERY_TOKEN}")
        if self._option("output_hidden_states") or self._option("output_attentions"):
            raise ValueError(f"the guard keeps no states of the tokens that it writes again; {EVERY_TOKEN}")
        self.options.pop("inputs", None)
        self.options["input_ids"] = ids

        copies = self._option("num_return_sequences") or 1
        self.prompts = ids.repeat_interleave(copies, 0)
        ends = self._option("eos_token_id")
        self.ends: set[int] = set() if ends is None else set(torch.as_tensor(ends).flatten().tolist())
        pad = self._option("pad_token_id")
        self.pad = min(self.ends, default=0) if pad is None else int(pad)
        mask = self.options.get("attention_mask")
        if mask is None:  # As `generate` infers it.
            mask = torch.ones_like(ids) if self.pad in self.ends else ids != self.pad
        guardings = list(guardings) * (len(ids) // len(guardings))
        self.rows = [
            Answer(prompt[is_real.bool()].tolist(), guarding, self.tokenizer)
            for prompt, is_real, guarding in zip(ids, mask, guardings, strict=True)
            for _ in range(copies)
        ]
        self.limit = self._new_token_limit()
        self.beams = self._option("num_beams") or 1
        drafts = any(
            self._option(name) for name in ("assistant_model", "prompt_lookup_num_tokens", "assistant_early_exit")
        )
        self.is_live = self.beams == 1 and not drafts  # Only then is a token final once it has been chosen.
        self.thinking = None
        if any(guarding and guarding.steer_thinking for guarding in guardings):
            if not self.is_live:
                raise ValueError("steer_thinking follows each token as it is chosen; drop the beams or the drafts")
            self.thinking = ThinkingControl(self.rows, self.tokenizer, self.ends)
        self.criteria = self._stopping_criteria() if self.is_live else StoppingCriteriaList()
        self.streamer = self.options.get("streamer")
        self.streamed = 0
        self.can_cut_cache = self._will_have_plain_cache()
        self.round_is_over = False
        self._check_given_cache()

    def _option(self, name: str) -> Any:
        """Return the value that `generate` will use."""
        if name in self.options:
            return self.options[name]
        given = getattr(self.options.get("generation_config"), name, None)
        return getattr(self.model.generation_config, name, None) if given is None else given

    def _new_token_limit(self) -> int:
        length = self._option("max_length")
        return self._option("max_new_tokens") or (length - self.prompts.shape[1] if length else TRANSFORMERS_NEW_TOKENS)

    def _stopping_criteria(self) -> StoppingCriteriaList:
        """The guard asks these itself, since a row that they end must stay ended in the next round."""
        criteria = StoppingCriteriaList(self.options.get("stopping_criteria") or ())
        if strings := self._option("stop_strings"):
            criteria.append(StopStringCriteria(self.options.get("tokenizer") or self.tokenizer, strings))
        if seconds := self._option("max_time"):
            criteria.append(MaxTimeCriteria(seconds))
        return criteria

    def _will_have_plain_cache(self) -> bool:
        """Return whether `generate` will fill a cache whose rows can be cut back, and that holds the whole prompt."""
        has_other_inputs = any(
            isinstance(value, Tensor) and name not in ("input_ids", "attention_mask", "position_ids")
            for name, value in self.options.items()
        )
        is_usual = self._option("use_cache") is not False and self._option("cache_implementation") in (None, "dynamic")
        config = self.model.config
        has_virtual_tokens = getattr(getattr(self.model, "active_peft_config", None), "is_prompt_learning", False)
        holds_more = config.model_type == "acros" or has_virtual_tokens
        layers = DynamicCache(config=config.get_text_config(decoder=True))
        return self.is_live and is_usual and not has_other_inputs and not holds_more and _can_be_cut(layers)

    def _check_given_cache(self) -> None:
        cache = cache_among(self.options)
        if cache is not None and (len(self.rows) > 1 or not self.can_cut_cache or not _can_be_cut(cache)):
            raise ValueError(
                "the guard may go back, and can do so in a cache of yours only if that is a DynamicCache of full "
                f"attention for one answer; leave the cache out, or {EVERY_TOKEN}"
            )

    def run(self) -> Any:
        if not any(row.is_watched for row in self.rows):
            return self.model.generate(**self.options)
        if self.streamer is not None:
            self.streamer.put(self.prompts.cpu())
        options = self.options
        first = output = self._round(options)
        while not all(row.is_finished and row.fault is None for row in self.rows):
            lengths = [len(row.tokens) for row in self.rows]
            for row in self.rows:
                if row.fault:
                    row.go_back()
            options = self._next_options(output, lengths)
            output = self._round(options)
        self._stream()
        if self.streamer is not None:
            self.streamer.end()
        if output is not first:
            output = self._joined(output)
        return output if self._option("return_dict_in_generate") else output.sequences

    # One round.

    def _round(self, options: Mapping[str, Any]) -> Any:
        self.round_is_over = False
        self.width = options["input_ids"].shape[1]
        self.taken_before = [len(row.tokens) for row in self.rows]
        self.was_steering = any(row.is_steered for row in self.rows)
        processors = [*(options.get("logits_processor") or ()), *filter(None, [self.thinking])]
        processors += [self._ban] if any(row.banned for row in self.rows) else []
        ours = {"streamer": None, "return_dict_in_generate": True, "logits_processor": LogitsProcessorList(processors)}
        if self.is_live:
            ours |= {
                "stopping_criteria": StoppingCriteriaList([self._after_step]),
                "stop_strings": None,
                "max_time": None,
            }
        with attach(self.model, self._hooks()):
            output = self.model.generate(**{**options, **ours})
        if not self.is_live:
            self._take_afterwards(output.sequences)
        for index, (row, before) in enumerate(zip(self.rows, self.taken_before, strict=True)):
            kept = [name for name in ("scores", "logits") if output.get(name) and self.beams == 1]
            row.records += [
                {name: output[name][step][index] for name in kept} for step in range(len(row.tokens) - before)
            ]
        return output

    def _after_step(self, input_ids: Tensor, scores: object, **kwargs: object) -> Tensor:
        """Give each row its token, and return which are to stop: all, if the round is over."""
        if not self.round_is_over:  # On a GPU, `generate` may take one more step, and then undo it.
            stops = self._asked_to_stop(input_ids, scores)
            for row, token, stop in zip(self.rows, input_ids[:, -1].tolist(), stops, strict=True):
                if row.is_running:
                    row.take(
                        token, stop or token in self.ends or len(row.tokens) + 1 >= self.limit, token not in self.ends
                    )
            self._stream()
            # Without a cache to go on from, each round reads everything again, so the others finish first.
            has_fault = any(row.fault for row in self.rows)
            is_done_steering = self.was_steering and not any(row.is_steered for row in self.rows)
            self.round_is_over = self.can_cut_cache and (has_fault or is_done_steering)
        return torch.tensor([self.round_is_over or not row.is_running for row in self.rows], device=input_ids.device)

    def _asked_to_stop(self, input_ids: Tensor, scores: object) -> list[bool]:
        if not self.criteria:
            return [False] * len(self.rows)
        if len(set(self.taken_before)) == 1:
            return self.criteria(input_ids, scores).tolist()
        return [bool(self.criteria(self._as_given(index, ids)[None], None)) for index, ids in enumerate(input_ids)]

    def _as_given(self, index: int, ids: Tensor) -> Tensor:
        """Return a row's ids without the padding that going back has added, as the caller's functions expect them."""
        return ids[self.width - self.prompts.shape[1] - self.taken_before[index] :]

    def _take_afterwards(self, sequences: Tensor) -> None:
        for row, tokens in zip(self.rows, sequences[:, self.width :].tolist(), strict=True):
            for count, token in enumerate(tokens, 1):
                is_last = count == len(tokens) or tokens[count] < 0 or len(row.tokens) + 1 >= self.limit
                if row.is_running:
                    row.take(token, is_last or token in self.ends, token not in self.ends)
        self._stream()

    def _stream(self) -> None:
        """Send the tokens that every row has settled, a step at a time."""
        while self.streamer is not None and self.streamed < max(len(row.tokens) for row in self.rows):
            if any(row.settled <= self.streamed and (row.fault or not row.is_finished) for row in self.rows):
                return
            self.streamer.put(
                torch.tensor([[*row.tokens, self.pad][min(self.streamed, len(row.tokens))] for row in self.rows])
            )
            self.streamed += 1

    def _ban(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        scores = scores.clone()
        for row, before, own in zip(self.rows, self.taken_before, scores.chunk(len(self.rows)), strict=True):
            if row.banned and before + input_ids.shape[1] - self.width == row.corrections[-1].position:
                own[:, row.banned] = -torch.inf
        return scores

    def _hooks(self) -> Iterator[Hook]:
        for index, row in enumerate(self.rows):
            if row.is_steered and row.steering is not None:
                steering = replace(row.steering, schedule=functools.partial(self._stages, index))
                prompts = tuple(other is row for other in self.rows)
                yield from (
                    hook._replace(prompts=None if all(prompts) else prompts) for hook in steering.hooks(self.model)
                )

    def _stages(self, index: int, current: Pass) -> Tensor:
        """Return the stage of each position of a pass, (B,T), for row `index` and its beams."""
        row, before = self.rows[index], self.taken_before[index]
        stages = torch.full(current.steps.shape, UNSTEERED)
        beams = len(stages) // len(self.rows)
        last_step = int(current.steps[0, -1])
        for beam in range(index * beams, (index + 1) * beams):
            written = current.ids[beam, current.ids.shape[1] - max(last_step, 0) :].tolist()
            for step in range(max(0, last_step - current.length + 1), min(last_step + 1, len(row.stages) - before)):
                stages[beam, step - last_step - 1] = row.stage_at(
                    before + step, written[len(row.tokens) - before : step]
                )
        return stages

    # From one round to the next.

    def _next_options(self, output: Any, lengths: Sequence[int]) -> dict[str, Any]:
        """Return the keywords that go on from the answers so far. Each row is padded on the left to the longest."""
        longest = max(len(row.tokens) for row in self.rows)
        width = self.prompts.shape[1] + longest
        ids = torch.full((len(self.rows), width), self.pad)
        mask = torch.zeros_like(ids)
        for index, row in enumerate(self.rows):
            text = row.prompt + row.tokens
            ids[index, -len(text) :], mask[index, -len(text) :] = torch.tensor(text), 1

        shortest = min(len(row.tokens) for row in self.rows if not row.is_finished)
        dropped = {*CACHE_NAMES, "position_ids", "token_healing"}
        options = {name: self._laid_out(value, longest) for name, value in self.options.items() if name not in dropped}
        options |= {"input_ids": ids.to(self.prompts.device), "attention_mask": mask.to(self.prompts.device)}
        options |= {"max_new_tokens": self.limit - shortest, "max_length": None, "num_return_sequences": 1}
        if fewest := self._option("min_new_tokens"):
            options["min_new_tokens"] = max(fewest - shortest, 0)
        if allowed := self.options.get("prefix_allowed_tokens_fn"):
            copies = len(self.rows) // len(self.options["input_ids"])
            options["prefix_allowed_tokens_fn"] = lambda index, ids: allowed(
                index // copies, self._as_given(index, ids)
            )

        cache = cache_among(output)
        self.can_cut_cache = self.can_cut_cache and _can_be_cut(cache)
        if self.can_cut_cache:
            # A row's tokens ended at the column that it last ran to. They are to end at the new last one.
            ends = [self.width + length - before for length, before in zip(lengths, self.taken_before, strict=True)]
            dropped_tokens = [length - len(row.tokens) for length, row in zip(lengths, self.rows, strict=True)]
            _shift(cache, torch.tensor(ends) - torch.tensor(dropped_tokens) - width, width - 1)
            options[next(name for name in reversed(CACHE_NAMES) if name in output.keys())] = cache  # noqa: SIM118
            options["cache_implementation"] = None
        return options

    def _laid_out(self, value: Any, longest: int) -> Any:
        """Return an option for the next round. One with a value for each token, such as its type, must move with it."""
        given = self.options["input_ids"]
        if not isinstance(value, Tensor) or not value.ndim or len(value) != len(given):
            return value
        value = value.repeat_interleave(len(self.rows) // len(given), 0)
        if value.shape != self.prompts.shape:
            return value
        pads = [(longest - len(row.tokens), len(row.tokens)) for row in self.rows]
        return torch.stack([torch.nn.functional.pad(own, pad) for own, pad in zip(value, pads, strict=True)])

    def _joined(self, last: Any) -> Any:
        """Return the last round's output, with the whole answers."""
        longest = max(len(row.tokens) for row in self.rows)
        answers = [row.tokens + [self.pad] * (longest - len(row.tokens)) for row in self.rows]
        fields: dict[str, Any] = {"sequences": torch.cat([self.prompts, self.prompts.new_tensor(answers)], dim=1)}
        for name in self.rows[0].records[0]:
            records = ([record[name] for record in row.records] for row in self.rows)
            fields[name] = torch.nn.utils.rnn.pad_sequence(list(map(torch.stack, records))).unbind()
        if len(self.rows) == 1:
            fields |= {name: last[name] for name in CACHE_NAMES if name in last.keys()}  # noqa: SIM118
        return type(last)(**fields)


def _can_be_cut(cache: Any) -> bool:
    return type(cache) is DynamicCache and all(type(layer) is DynamicLayer for layer in cache.layers)


def _shift(cache: DynamicCache, shifts: Tensor, length: int) -> None:
    """Make `cache` `length` long, with each row moved left by its one of `shifts` (B,). What comes in is padding."""
    for layer in cache.layers:
        for name in ("keys", "values"):
            states = getattr(layer, name)  # (B,H,J,E)
            if shifts.any():
                columns = (torch.arange(length) + shifts[:, None]).clamp(0, states.shape[2] - 1).to(states.device)
                states = states.gather(2, columns[:, None, :, None].expand(-1, states.shape[1], -1, states.shape[3]))
            setattr(layer, name, states[:, :, :length])
