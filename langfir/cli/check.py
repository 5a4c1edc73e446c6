"""Compare a guard or a vector with a system prompt that names the language, on your own chats."""

import sys
from collections.abc import Sequence
from importlib.metadata import version

from acros.loading import load_model
from acros_common.cli.files import check_output, file_options
from acros_common.cli.flags import DEVICE_FLAGS, FILE_FLAGS, NEW_TOKENS, OUTPUT, Flag, Parser, positive
from acros_common.results import RESULT
from langfir.checking import check, load_encoder, load_identifier, read_chats, read_prompts
from langfir.checking.judges import DEFAULT_ENCODER
from langfir.checking.report import report, summary
from langfir.checking.ways import BATCH_SIZE, MAX_NEW_TOKENS
from langfir.cli.vectors import (
    CHAT_TEMPLATE_KWARGS,
    KEEP_CODE,
    LANGUAGE_ID,
    OWN_MODEL,
    STRENGTH,
    VECTOR_FLAGS,
    hub_model_of,
    load_steering,
)

FLAGS = (
    *VECTOR_FLAGS,
    OWN_MODEL,
    Flag("--prompts", "Chats as JSON, a table, or a prompt a line; by default 20 embedded ones.", metavar="FILE"),
    Flag("--limit", "Use only the first N chats.", type=positive),
    NEW_TOKENS.but(default=MAX_NEW_TOKENS),
    Flag("--batch_size", "Chats answered at once.", type=positive, default=BATCH_SIZE),
    STRENGTH,
    KEEP_CODE,
    Flag("--system", "The line added to the system prompt; by default 'Always answer in LANGUAGE.'"),
    CHAT_TEMPLATE_KWARGS,
    LANGUAGE_ID,
    Flag("--similarity_model", "A sentence encoder, to judge meaning too.", nargs="?", const=DEFAULT_ENCODER),
    Flag("--show", "Print the answers to the first N chats.", type=int, default=5, metavar="N"),
    OUTPUT.but("Write the figures and every answer as JSON."),
    *FILE_FLAGS,
    *DEVICE_FLAGS,
)


def main(argv: Sequence[str]) -> None:
    """Run `langfir check`."""
    flags = Parser("langfir check", __doc__, FLAGS).parse_args(argv)
    if flags.show < 0:
        raise ValueError(f"--show is {flags.show}; give 0 or more")
    check_output(flags.output, RESULT, flags.prompts)
    steering = load_steering(flags)
    model_name = flags.model or hub_model_of(steering)
    chats = read_chats(flags.prompts, **file_options(flags)) if flags.prompts else read_chats(read_prompts())
    chats = chats[: flags.limit]
    print(summary(chats), file=sys.stderr, flush=True)
    identifier = load_identifier(flags.language_id)
    encoder = load_encoder(flags.similarity_model) if flags.similarity_model else None
    model, tokenizer = load_model(model_name, flags.dtype, flags.device)

    result = check(
        model,
        tokenizer,
        steering,
        chats,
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
    result.settings.update(model=model_name, vectors=flags.vectors, prompts=flags.prompts)
    result.settings.update(dtype=flags.dtype, version=version("acros-langfir"))
    if flags.output:
        result.save(flags.output)
    print(report(result, flags.show))
