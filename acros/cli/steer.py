"""Edit a word's senses, and show which next words rise and fall."""

from collections.abc import Sequence

from acros.cli.word_flags import add_word_flags
from acros.loading import load_model
from acros.senses.words import find_word
from acros.steering import SELECTORS, choose_edit
from acros_common.cli.options import positive
from acros_common.cli.parser import Parser
from acros_common.models.batching import check_lengths
from acros_common.models.generation import generate_tokens


def main(argv: Sequence[str]) -> None:
    parser = Parser(prog="acros steer", description=__doc__)
    add_word_flags(parser, occurrence=-1)
    parser.add_argument("prompt", help="The text whose next word is steered.")
    parser.add_argument("--toward", nargs="+", help="The wanted words; by default the model's own substitutes.")
    parser.add_argument("--kl_budget", type=float, default=0.05, help="How far the distribution may move, in nats.")
    parser.add_argument(
        "--senses", type=lambda s: int(s) if s.isdecimal() else s, default="all", help="all, best or one."
    )
    parser.add_argument("--boost", type=float, help="The paper's edit instead: multiply one sense by this.")
    parser.add_argument("--selector", choices=SELECTORS, help="Which sense is boosted.")
    parser.add_argument("--max_new_tokens", type=positive, default=12, help="The length of the continuations.")
    flags = parser.parse_args(argv)

    find_word(flags.prompt, flags.word, flags.occurrence)
    model, tokenizer = load_model(flags.model, flags.dtype, flags.device)
    options = {
        name: getattr(flags, name) for name in ("toward", "kl_budget", "senses", "boost", "selector", "occurrence")
    }
    edit = choose_edit(model, tokenizer, flags.prompt, flags.word, **options)
    sequences = [tokenizer(flags.prompt)["input_ids"]]
    check_lengths(model, sequences, flags.max_new_tokens)

    def continuation() -> str:
        new_tokens = generate_tokens(model, tokenizer, sequences, max_new_tokens=flags.max_new_tokens)
        return tokenizer.decode(new_tokens[0])

    print(f"{edit}\nbefore: {continuation()!r}")
    with edit.apply(model):
        print(f"after:  {continuation()!r}")
