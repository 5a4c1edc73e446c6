"""Say which meaning a word has in a sentence."""

from collections.abc import Sequence

from acros.cli.dispatch import Parser
from acros.cli.options import add_file_flags, add_word_flags, file_options, model_from, positive
from acros.data import read_texts
from acros.wordnet import load_wordnet
from acros.words import find_word
from acros.wsd import METHODS, disambiguate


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
    model, tokenizer = model_from(flags)
    ranked = disambiguate(model, tokenizer, flags.text, flags.word, glosses or None, **options)
    method, answer = ranked[0].method, {True: "yes", False: "no"}
    print(f"{method.name} (uses the senses: {answer[method.uses_senses]}; a prior: {answer[method.uses_prior]})")
    for item in ranked[: flags.top]:
        notes = "".join(f"  [{note}]" for note in (item.key, item.tied and "tied") if note)
        print(f"{item.rank:2} {item.score:8.3f}  {item.gloss}{notes}")
