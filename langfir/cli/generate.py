"""Continue a prompt in a vector's language."""

from collections.abc import Sequence
from dataclasses import replace

from acros.loading import load_model
from acros_common.cli.options import add_device_flags, positive
from acros_common.cli.parser import Parser
from acros_common.hub import is_hub_id
from langfir import SteeringVector, continue_texts
from langfir.vector.hooks import POSITIONS


def main(argv: Sequence[str]) -> None:
    flags = _parser().parse_args(argv)
    vector = SteeringVector.from_pretrained(flags.vectors, flags.language)
    if flags.scale is not None:
        vector = replace(vector, scale=flags.scale)
    model, tokenizer = load_model(flags.model or hub_model_of(vector), flags.dtype, flags.device)

    rows = [vector, None] if flags.compare else [vector]
    texts = continue_texts(
        model,
        tokenizer,
        [flags.prompt] * len(rows),
        rows,
        chat=flags.chat,
        positions=flags.positions,
        max_new_tokens=flags.max_new_tokens,
    )
    print(f"unsteered: {texts[1]}\n{vector.language}: {texts[0]}" if flags.compare else texts[0])


def hub_model_of(vector: SteeringVector) -> str:
    """Return the Hub id of the model that `vector` was made for."""
    if vector.base_model is None or not is_hub_id(vector.base_model):
        raise ValueError("the vector names no model on the Hub; give --model")
    return vector.base_model


def _parser() -> Parser:
    parser = Parser(prog="langfir generate", description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--vectors", default="vectors", help="A folder, file or Hub repository of vectors.")
    parser.add_argument("--language", help="Needed if there are several.")
    parser.add_argument("--model", help="By default, the one that the vector was made for.")
    parser.add_argument("--scale", type=float, help="Instead of the vector's own.")
    parser.add_argument("--positions", choices=POSITIONS, default="last", help="Where the vector is added.")
    parser.add_argument("--chat", action="store_true", help="Send the prompt as a message in the chat template.")
    parser.add_argument("--compare", action="store_true", help="Also print the unsteered text.")
    parser.add_argument("--max_new_tokens", type=positive, default=40, help="The most tokens to write.")
    add_device_flags(parser)
    return parser
