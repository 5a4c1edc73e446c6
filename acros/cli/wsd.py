"""Say which meaning a word has in a sentence."""

from collections.abc import Sequence

from acros.cli.word_flags import add_word_flags
from acros.loading import load_model
from acros.senses.words import find_word
from acros.wsd.disambiguation import METHODS, disambiguate
from acros.wsd.wordnet import load_wordnet
from acros_common.cli.options import add_file_flags, file_options, positive
from acros_common.cli.parser import Parser
from acros_common.data import read_texts


def main(argv: Sequence[str]) -> None:
    parser = Parser(prog="acros wsd", description=__doc__)
    add_word_flags(parser)
    parser.add_argument("text", help="The sentence.")
    parser.add_argument("--gloss", action="append", default=[], help="A candidate meaning; by default WordNet's.")
    parser.add_argument("--glosses", metavar="FILE", help="Candidate meanings, one a line or in a table.")
    parser.add_argument("--pos", help="Only WordNet's noun, verb, adj or adv meanings.")
    parser.add_argument("--wordnet", help="WordNet 3.0's folder, if it is in no usual place.")
    parser.add_argument(
        "--method", choices=METHODS, help="; ".join(f"{n}: {m.description}" for n, m in METHODS.items())
    )
    parser.add_argument("--top", type=positive, default=5, help="How many meanings are printed.")
    add_file_flags(parser)
    flags = parser.parse_args(argv)

    find_word(flags.text, flags.word, flags.occurrence)
    glosses = [*flags.gloss, *(read_texts(flags.glosses, **file_options(flags)) if flags.glosses else ())]
    if not glosses:
        load_wordnet(flags.wordnet)
    options = {name: getattr(flags, name) for name in ("method", "pos", "occurrence", "wordnet")}
    model, tokenizer = load_model(flags.model, flags.dtype, flags.device)
    ranked = disambiguate(model, tokenizer, flags.text, flags.word, glosses or None, **options)
    method, answer = ranked[0].method, {True: "yes", False: "no"}
    print(f"{method.name} (uses the senses: {answer[method.uses_senses]}; a prior: {answer[method.uses_prior]})")
    for item in ranked[: flags.top]:
        notes = "".join(f"  [{note}]" for note in (item.key, item.tied and "tied") if note)
        print(f"{item.rank:2} {item.score:8.3f}  {item.gloss}{notes}")
