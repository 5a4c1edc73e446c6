"""Show a word's senses: their shares in each sentence, and their nearest words."""

from collections.abc import Sequence

from acros.cli.word_flags import add_word_flags
from acros.loading import load_model
from acros.senses import compare_senses, senses_table
from acros.senses.word_senses import SENSES_PAGE, senses_page
from acros.senses.words import find_word
from acros_common.cli.options import check_output, positive
from acros_common.cli.parser import Parser
from storage_acros import write_text


def main(argv: Sequence[str]) -> None:
    """Run `acros senses` with the arguments `argv`."""
    flags = _parser().parse_args(argv)

    # Refuse bad input before the model is loaded.
    check_output(flags.html, SENSES_PAGE)
    for text in flags.texts:
        find_word(text, flags.word, flags.occurrence)

    model, tokenizer = load_model(flags.model, flags.dtype, flags.device)
    contexts = compare_senses(model, tokenizer, flags.texts, flags.word, flags.occurrence, flags.neighbours)
    print(senses_table(contexts, flags.top))
    if flags.html:
        write_text(flags.html, senses_page(contexts), SENSES_PAGE)


def _parser() -> Parser:
    parser = Parser(prog="acros senses", description=__doc__)
    add_word_flags(parser)
    parser.add_argument("texts", nargs="+", metavar="text", help="One sentence, or several to see side by side.")
    parser.add_argument("--top", type=positive, default=10, help="How many senses are printed.")
    parser.add_argument("--neighbours", type=positive, default=6, help="Nearest words for each sense.")
    parser.add_argument("--html", metavar="FILE", help="Also write a page with every sense.")
    return parser
