"""Answer the same prompts in four ways, judge them all, and report the result."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import regex
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros_common.data.files import StrPath
from acros_common.json_types import JsonObject
from acros_common.language_id import DEFAULT_IDENTIFIER
from acros_common.results import Result
from langfir.activations.layers import name_of
from langfir.checking.chat_files import read_prompts
from langfir.checking.judges import DEFAULT_ENCODER, EncoderSource, IdentifierSource, load_encoder, load_identifier
from langfir.checking.judging import judge
from langfir.clamp.push import system_prompt
from langfir.vector import SteeringVector
from langfir.vector.generation import Completion, complete

MAX_NEW_TOKENS = 64
BATCH_SIZE = 32


def answer(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    prompts: Sequence[str],
    vector: SteeringVector | None = None,
    *,
    system: str | None = None,
    max_new_tokens: int = MAX_NEW_TOKENS,
    batch_size: int = BATCH_SIZE,
    **options: Any,
) -> list[Completion]:
    """Return a chat model's greedy answer to each prompt, under the `vector` and the `system` prompt that are given.

    `options` go to `complete`: `strength`, `keep_code`, `chat_template_kwargs`, `progress`, or those of `generate`.

    Example:
        >>> prompted = answer(model, tokenizer, prompts, system=system_prompt("de"))
        >>> steered = answer(model, tokenizer, prompts, german, strength=1.2)
    """
    return complete(
        model,
        tokenizer,
        prompts,
        vector,
        chat=True,
        system=system,
        max_new_tokens=max_new_tokens,
        batch_size=batch_size,
        **options,
    )


def check(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    vector: SteeringVector,
    prompts: StrPath | Iterable[object] | None = None,
    *,
    system: str | None = None,
    strength: float = 1.0,
    keep_code: bool = False,
    max_new_tokens: int = MAX_NEW_TOKENS,
    batch_size: int = BATCH_SIZE,
    chat_template_kwargs: JsonObject | None = None,
    language_id: IdentifierSource = DEFAULT_IDENTIFIER,
    similarity_model: EncoderSource = DEFAULT_ENCODER,
    progress: bool = False,
) -> Result:
    """Return how well a chat model answers in `vector`'s language: "unsteered", by "system prompt", "vector", "both".

    `judge` describes the figures, `language_id` and `similarity_model`. Each row has one prompt's answers.

    Args:
        prompts: a list, or a file or anything else that `read_texts` reads. By default 20 embedded ones.
        system: the system prompt. By default "Always answer in German.", for a German vector.
        strength: scales the vector's effect, as for `generate`.
        keep_code: do not steer code and JSON keys, as for `generate`.
        chat_template_kwargs: variables of the chat template, such as `{"enable_thinking": False}`.
        progress: show a progress bar for each way.

    Example:
        >>> result = check(model, tokenizer, german)
        >>> result.metrics["vector"]["usable"], result.metrics["system prompt"]["usable"]
    """
    if not tokenizer.chat_template:
        raise ValueError("this model has no chat template, and a check judges chat answers; use a chat model")
    texts = list(read_prompts(prompts))
    if system is None:
        system = system_prompt(vector.language)
    identifier = load_identifier(language_id)
    encoder = load_encoder(similarity_model)

    steering: JsonObject = {"vector": vector, "strength": strength, "keep_code": keep_code}
    ways = {
        "unsteered": {},
        "system prompt": {"system": system},
        "vector": steering,
        "both": {"system": system, **steering},
    }
    decoding: JsonObject = {"max_new_tokens": max_new_tokens, "chat_template_kwargs": chat_template_kwargs}
    answer_prompts = functools.partial(answer, model, tokenizer, texts, batch_size=batch_size, **decoding)
    # "both" uses every argument, so it goes first: a bad one then fails before anything is generated.
    answers = {way: answer_prompts(**ways[way], progress=way if progress else None) for way in reversed(ways)}

    in_order = {way: answers[way] for way in ways}
    result = judge(
        texts, in_order, answers["unsteered"], vector.language, language_id=identifier, similarity_model=encoder
    )
    result.settings.update(model=name_of(model), method=vector.method, system=system)
    result.settings.update(strength=strength, keep_code=keep_code, **decoding)
    return result


# What could move the cursor, break a line or reorder it. Joiners stay, since Persian and emoji need them.
_CONTROL_CHARACTER = regex.compile(r"[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]")


def report(result: Result, show: int) -> str:
    """Return the table of a check, the answers to its first `show` prompts, and which way did best."""
    samples = [_stacked_answers(row) for row in result.rows[:show]]
    return "\n\n".join([str(result), *samples, _conclusion(result)])


def _stacked_answers(row: JsonObject) -> str:
    """Return a prompt, and under it a line for each answer. Text comes last, so its width moves no column."""
    width = max(map(len, row["answers"]))
    lines = [f"> {_escaped(row['prompt'])}"]
    for way, answer in row["answers"].items():
        mark = "usable" if row["scores"][f"{way}/usable"] else "-"
        lines.append(f"  {way:<{width}}  {mark:<6}  {_escaped(answer['text'])}")
    return "\n".join(lines)


def _escaped(text: str) -> str:
    return _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def _conclusion(result: Result) -> str:
    total = len(result.rows)
    counts = {way: round(figures["usable"] * total) for way, figures in result.metrics.items()}
    most = max(counts.values())
    if most == 0:
        return f"No way gave a usable answer: 0 of {total}."
    best = [f'"{way}"' for way, count in counts.items() if count == most]
    each = " each" if len(best) > 1 else ""
    return f"The most usable answers came from {' and '.join(best)}: {most} of {total}{each}."
