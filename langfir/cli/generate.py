"""Continue a prompt, or answer in a chat, in the user's language or a vector's."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from transformers import set_seed
from transformers.hf_argparser import string_to_bool

from acros.loading import load_model
from acros_common.cli.flags import DEVICE_FLAGS, NEW_TOKENS, SEED, Flag, Parser, above_zero, positive, share, whole
from acros_common.json_types import JsonObject
from langfir import complete
from langfir.checking import read_chats
from langfir.cli.vectors import (
    CHAT_TEMPLATE_KWARGS,
    KEEP_CODE,
    OWN_MODEL,
    STRENGTH,
    VECTOR_FLAGS,
    hub_model_of,
    load_steering,
)
from langfir.vector.chats import Prompt, as_messages
from langfir.vector.steering import POSITIONS

FLAGS = (
    Flag("prompt", "With --messages, the user's next turn, which may be left out.", required=False),
    *VECTOR_FLAGS,
    OWN_MODEL,
    STRENGTH.but(default=None),
    KEEP_CODE,
    Flag("--positions", "Where the vector is added.", choices=POSITIONS, default="last"),
    Flag(
        "--guard",
        "true steers only what goes wrong, as a clamp does in a chat; false steers every token.",
        type=string_to_bool,
    ),
    Flag("--steer_thinking", "Make a thinking model think in the language too.", action="store_true"),
    Flag("--compare", "Also print the unsteered text.", action="store_true"),
    Flag("--chat", "Use the chat template. The next three imply it.", action="store_true"),
    Flag("--system", "A system prompt."),
    Flag("--messages", "The chat so far: messages and any tools, in JSON or JSON Lines.", metavar="FILE"),
    CHAT_TEMPLATE_KWARGS,
    NEW_TOKENS.but("The most tokens to write; by default a chat's whole answer, or 40 of a text."),
    Flag("--do_sample", "Sample the tokens. The next three imply it.", action="store_true"),
    Flag("--temperature", "Below 1 is safer, above 1 more varied.", type=above_zero),
    Flag("--top_p", "Sample from the likeliest tokens with this much probability.", type=share),
    Flag("--top_k", "Sample from this many tokens; 0 is all.", type=whole),
    SEED.but("Makes sampling repeatable.", type=whole, default=None),
    Flag("--num_beams", "The width of a beam search.", type=positive),
    Flag("--repetition_penalty", "Above 1 discourages repeats.", type=above_zero),
    Flag("--stop_strings", "Stop after any of these.", nargs="+", metavar="TEXT"),
    *DEVICE_FLAGS,
)


def main(argv: Sequence[str]) -> None:
    """Run `langfir generate`."""
    flags = Parser("langfir generate", __doc__, FLAGS).parse_args(argv)
    prompt, template_kwargs = _prompt(flags)
    options = _generation_options(flags)
    vector = load_steering(flags)
    model, tokenizer = load_model(flags.model or hub_model_of(vector), flags.dtype, flags.device)

    if flags.seed is not None:
        set_seed(flags.seed)
    rows = [vector, None] if flags.compare else [vector]
    answer, *unsteered = complete(
        model,
        tokenizer,
        [prompt] * len(rows),
        rows,
        chat=flags.chat,
        system=flags.system,
        chat_template_kwargs=template_kwargs,
        **options,
    )
    label = answer.language or getattr(vector, "language", "unguarded")
    print(f"unsteered: {unsteered[0].text}\n{label}: {answer.text}" if flags.compare else answer.text)
    for correction in answer.corrections:
        verb = "corrected" if correction.succeeded else "could not correct"
        print(f"{verb} {correction.kind} at token {correction.position}: {correction.discarded!r}", file=sys.stderr)


def _prompt(flags: argparse.Namespace) -> tuple[Prompt, JsonObject | None]:
    """Return the prompt and the template's keywords. With `--messages`, the prompt is the user's next turn."""
    if flags.messages is None:
        if flags.prompt is None:
            raise ValueError("the prompt is missing; give some text, or --messages")
        return str(flags.prompt), flags.chat_template_kwargs
    chat, *others = read_chats(Path(flags.messages), keep_last_answer=True)
    if others:
        raise ValueError(f"{flags.messages} holds {len(others) + 1:,} chats; give one, or use `langfir check` for many")
    messages = chat.messages + as_messages(flags.prompt) if flags.prompt else chat.messages
    tools = {"tools": chat.tools} if chat.tools else {}
    return messages, {**tools, **(flags.chat_template_kwargs or {})}


def _generation_options(flags: argparse.Namespace) -> JsonObject:
    """Return the keywords for `langfir.generate`. Only sampling takes the rest from the model's generation config."""
    if flags.stop_strings and not all(flags.stop_strings):
        raise ValueError("one of --stop_strings is empty; give the text to stop at")
    sampling = {"temperature": flags.temperature, "top_p": flags.top_p, "top_k": flags.top_k}
    options = {
        "positions": flags.positions,
        "strength": flags.strength,
        "keep_code": flags.keep_code or None,
        "guard": flags.guard,
        "steer_thinking": flags.steer_thinking or None,
        "max_new_tokens": flags.max_new_tokens,
        "do_sample": flags.do_sample or any(value is not None for value in sampling.values()),
        **sampling,
        "num_beams": flags.num_beams,
        "repetition_penalty": flags.repetition_penalty,
        "stop_strings": flags.stop_strings,
    }
    return {name: value for name, value in options.items() if value is not None}
