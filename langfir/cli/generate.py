"""Continue a prompt, or answer in a chat, in a vector's language."""

import argparse
import json
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from transformers import set_seed

from acros.loading import load_model
from acros_common.cli.options import add_device_flags, positive
from acros_common.cli.parser import Parser
from acros_common.hub import is_hub_id
from acros_common.json_types import JsonObject
from langfir import SteeringVector, continue_texts
from langfir.vector.chats import Prompt, as_messages, check_messages
from langfir.vector.hooks import POSITIONS

LARGEST_WHOLE = 2**32 - 1  # NumPy takes no larger seed.


def main(argv: Sequence[str]) -> None:
    flags = _parser().parse_args(argv)
    prompt = _prompt(flags)
    options = _generation_options(flags)
    vector = SteeringVector.from_pretrained(flags.vectors, flags.language)
    if flags.scale is not None:
        vector = replace(vector, scale=flags.scale)
    model, tokenizer = load_model(flags.model or hub_model_of(vector), flags.dtype, flags.device)

    if flags.seed is not None:
        set_seed(flags.seed)
    rows = [vector, None] if flags.compare else [vector]
    texts = continue_texts(
        model,
        tokenizer,
        [prompt] * len(rows),
        rows,
        chat=flags.chat,
        system=flags.system,
        chat_template_kwargs=flags.chat_template_kwargs,
        **options,
    )
    print(f"unsteered: {texts[1]}\n{vector.language}: {texts[0]}" if flags.compare else texts[0])


def _prompt(flags: argparse.Namespace) -> Prompt:
    """Return the prompt; with `--messages`, their history, and the prompt as the user's next turn."""
    if flags.messages is None:
        if flags.prompt is None:
            raise ValueError("the prompt is missing; give some text, or --messages")
        return str(flags.prompt)
    try:
        history: list[JsonObject] = json.loads(Path(flags.messages).expanduser().read_bytes())
    except ValueError as error:
        raise ValueError(f"{flags.messages} is not JSON ({error}); give a list of messages") from error
    check_messages(history)
    return history + as_messages(flags.prompt) if flags.prompt else history


def _generation_options(flags: argparse.Namespace) -> JsonObject:
    """Return the keywords for `langfir.generate`. Only sampling takes the rest from the model's generation config."""
    if flags.stop_strings and not all(flags.stop_strings):
        raise ValueError("one of --stop_strings is empty; give the text to stop at")
    sampling = {"temperature": flags.temperature, "top_p": flags.top_p, "top_k": flags.top_k}
    options = {
        "positions": flags.positions,
        "strength": flags.strength,
        "keep_code": flags.keep_code or None,
        "max_new_tokens": flags.max_new_tokens,
        "do_sample": flags.do_sample or any(value is not None for value in sampling.values()),
        **sampling,
        "num_beams": flags.num_beams,
        "repetition_penalty": flags.repetition_penalty,
        "stop_strings": flags.stop_strings,
    }
    return {name: value for name, value in options.items() if value is not None}


def hub_model_of(vector: SteeringVector) -> str:
    """Return the Hub id of the model that `vector` was made for."""
    if vector.base_model is None or not is_hub_id(vector.base_model):
        raise ValueError("the vector names no model on the Hub; give --model")
    return vector.base_model


def _parser() -> Parser:
    parser = Parser(prog="langfir generate", description=__doc__)
    prompt = parser.add_argument("prompt", help="With --messages, the user's next turn, which may be left out.")
    prompt.required = False  # Unlike nargs="?", this finds a prompt after flags on every Python.
    parser.add_argument("--vectors", default="vectors", help="A folder, file or Hub repository of vectors.")
    parser.add_argument("--language", help="Needed if there are several.")
    parser.add_argument("--model", help="By default, the one that the vector was made for.")
    parser.add_argument("--scale", type=float, help="Instead of the vector's own.")
    parser.add_argument("--strength", type=_finite, help="Multiplies the steering; by default 1.")
    parser.add_argument("--keep_code", action="store_true", help="Leave fenced code and the keys of JSON unsteered.")
    parser.add_argument("--positions", choices=POSITIONS, default="last", help="Where the vector is added.")
    parser.add_argument("--compare", action="store_true", help="Also print the unsteered text.")
    _add_chat_flags(parser)
    _add_decoding_flags(parser)
    add_device_flags(parser)
    return parser


def _add_chat_flags(parser: Parser) -> None:
    parser.add_argument("--chat", action="store_true", help="Use the chat template. The next three imply it.")
    parser.add_argument("--system", help="A system prompt.")
    parser.add_argument("--messages", metavar="FILE", help="The chat so far: a JSON list of messages.")
    parser.add_argument(
        "--chat_template_kwargs", type=_json_object, metavar="JSON", help="Such as '{\"enable_thinking\": false}'."
    )


def _add_decoding_flags(parser: Parser) -> None:
    parser.add_argument("--max_new_tokens", type=positive, default=40, help="The most tokens to write.")
    parser.add_argument("--do_sample", action="store_true", help="Sample the tokens. The next three imply it.")
    parser.add_argument("--temperature", type=_above_zero, help="Below 1 is safer, above 1 more varied.")
    parser.add_argument("--top_p", type=_share, help="Sample from the likeliest tokens with this much probability.")
    parser.add_argument("--top_k", type=_whole, help="Sample from this many tokens; 0 is all.")
    parser.add_argument("--seed", type=_whole, help="Makes sampling repeatable.")
    parser.add_argument("--num_beams", type=positive, help="The width of a beam search.")
    parser.add_argument("--repetition_penalty", type=_above_zero, help="Above 1 discourages repeats.")
    parser.add_argument("--stop_strings", nargs="+", metavar="TEXT", help="Stop after any of these.")


def _finite(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise argparse.ArgumentTypeError(f"{text!r} is not a finite number")
    return number


def _above_zero(text: str) -> float:
    if _finite(text) <= 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not above 0")
    return float(text)


def _share(text: str) -> float:
    if not 0 < _finite(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not above 0 and at most 1")
    return float(text)


def _whole(text: str) -> int:
    if not text.isdecimal() or int(text) > LARGEST_WHOLE:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to {LARGEST_WHOLE}")
    return int(text)


def _json_object(text: str) -> JsonObject:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError(f"{text!r} is not a JSON object, such as '{{\"enable_thinking\": false}}'")
    return value
