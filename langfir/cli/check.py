"""Compare a vector with a system prompt, on a chat model's answers."""

import itertools
import sys
from collections.abc import Sequence
from importlib.metadata import version

from acros.loading import load_model
from acros_common.cli.options import (
    add_device_flags,
    add_file_flags,
    announced,
    check_output,
    file_options,
    json_object,
    positive,
)
from acros_common.cli.parser import Parser
from acros_common.language_id import DEFAULT_IDENTIFIER
from acros_common.results import RESULT
from langfir import SteeringVector
from langfir.checking import check, load_encoder, load_identifier, read_prompts
from langfir.checking.answering import BATCH_SIZE, MAX_NEW_TOKENS
from langfir.checking.judges import DEFAULT_ENCODER
from langfir.checking.report import report
from langfir.cli.generate import hub_model_of


def main(argv: Sequence[str]) -> None:
    """Run `langfir check`."""
    flags = _parser().parse_args(argv)
    if flags.show < 0:
        raise ValueError(f"--show is {flags.show}; give 0 or more")
    check_output(flags.output, RESULT, flags.prompts)
    vector = SteeringVector.from_pretrained(flags.vectors, flags.language)
    model_name = flags.model or hub_model_of(vector)
    all_prompts = announced(read_prompts(flags.prompts, **file_options(flags)), sys.stderr)
    prompts = list(itertools.islice(all_prompts, flags.limit))
    identifier = load_identifier(flags.language_id)
    encoder = load_encoder(flags.similarity_model)
    model, tokenizer = load_model(model_name, flags.dtype, flags.device)

    result = check(
        model,
        tokenizer,
        vector,
        prompts,
        system=flags.system,
        strength=flags.strength,
        keep_code=flags.keep_code,
        max_new_tokens=flags.max_new_tokens,
        batch_size=flags.batch_size,
        chat_template_kwargs=flags.chat_template_kwargs,
        language_id=identifier,
        similarity_model=encoder,
        progress=True,
    )
    result.settings.update(model=model_name, vectors=flags.vectors, prompts=str(all_prompts))
    result.settings.update(dtype=flags.dtype, version=version("acros-langfir"))
    if flags.output:
        result.save(flags.output)
    print(report(result, flags.show))


def _parser() -> Parser:
    parser = Parser(prog="langfir check", description=__doc__)
    parser.add_argument("--vectors", default="vectors", help="A folder, file or Hub repository of vectors.")
    parser.add_argument("--language", help="Needed if there are several.")
    parser.add_argument("--model", help="By default, the one that the vector was made for.")
    parser.add_argument("--prompts", metavar="FILE", help="A prompt a line, or a table; by default 20 embedded ones.")
    parser.add_argument("--limit", type=positive, help="Use only the first N prompts.")
    parser.add_argument("--max_new_tokens", type=positive, default=MAX_NEW_TOKENS, help="The most tokens an answer.")
    parser.add_argument("--batch_size", type=positive, default=BATCH_SIZE, help="Prompts answered at once.")
    parser.add_argument("--strength", type=float, default=1.0, help="Scales the vector's effect.")
    parser.add_argument("--keep_code", action="store_true", help="Do not steer fenced code or the keys of JSON.")
    parser.add_argument("--system", help="The system prompt; by default 'Always answer in LANGUAGE.'")
    parser.add_argument("--chat_template_kwargs", type=json_object, metavar="JSON", help="The template's variables.")
    parser.add_argument("--language_id", default=DEFAULT_IDENTIFIER, help="A fastText model, such as lid.176.ftz.")
    parser.add_argument("--similarity_model", default=DEFAULT_ENCODER, help="A multilingual sentence encoder.")
    parser.add_argument("--show", type=int, default=5, metavar="N", help="Print the answers to the first N prompts.")
    parser.add_argument("--output", metavar="FILE", help="Write the figures and every answer as JSON.")
    add_file_flags(parser)
    add_device_flags(parser)
    return parser
