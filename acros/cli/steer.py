"""Edit a word's senses, and show which next words rise and fall."""

from collections.abc import Sequence

from acros.cli.word_flags import add_word_flags
from acros.loading import load_model
from acros.senses.words import find_word
from acros.steering import SELECTORS, choose_edit
from acros.steering.choose import KL_BUDGET
from acros_common.cli.options import positive
from acros_common.cli.parser import Parser
from acros_common.models.batching import check_lengths
from acros_common.models.generation import generate_rows
from acros_common.models.tokenizing import decode_continuation, encode_texts


def main(argv: Sequence[str]) -> None:
    """Run `acros steer` with the arguments `argv`."""
    flags = _parser().parse_args(argv)
    find_word(flags.prompt, flags.word, flags.occurrence)  # Refuse a missing word before the model is loaded.

    model, tokenizer = load_model(flags.model, flags.dtype, flags.device)
    edit = choose_edit(
        model,
        tokenizer,
        flags.prompt,
        flags.word,
        toward=flags.toward,
        kl_budget=flags.kl_budget,
        senses=flags.senses,
        boost=flags.boost,
        selector=flags.selector,
        occurrence=flags.occurrence,
    )
    (prompt_ids,) = encode_texts(tokenizer, [flags.prompt])
    check_lengths(model, [prompt_ids], flags.max_new_tokens)

    def continuation() -> str:
        (row,) = generate_rows(model, tokenizer, [prompt_ids], max_new_tokens=flags.max_new_tokens)
        return decode_continuation(tokenizer, prompt_ids, row.tokens)

    print(f"{edit}\nbefore: {continuation()!r}")
    with edit.apply(model):
        print(f"after:  {continuation()!r}")


def _parser() -> Parser:
    parser = Parser(prog="acros steer", description=__doc__)
    add_word_flags(parser, occurrence=-1)
    parser.add_argument("prompt", help="The text whose next word is steered.")
    parser.add_argument("--toward", nargs="+", help="The wanted words; by default the model's own substitutes.")
    parser.add_argument(
        "--kl_budget", type=float, default=KL_BUDGET, help="How far the distribution may move, in nats."
    )
    parser.add_argument("--senses", type=_index_or_name, default="all", help="all, best or one.")
    parser.add_argument("--boost", type=float, help="The paper's edit instead: multiply one sense by this.")
    parser.add_argument("--selector", choices=SELECTORS, help="Which sense is boosted.")
    parser.add_argument("--max_new_tokens", type=positive, default=12, help="The length of the continuations.")
    return parser


def _index_or_name(text: str) -> int | str:
    return int(text) if text.isdecimal() else text
