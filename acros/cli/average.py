"""Average results of `acros eval` over languages, each counting alike, with bootstrap intervals."""

from collections.abc import Sequence

from acros.evaluation.significance import PAPERS_SEED, average
from acros_common.cli.options import positive
from acros_common.cli.parser import Parser
from acros_common.results import Result


def main(argv: Sequence[str]) -> None:
    """Run `acros average`."""
    parser = Parser(prog="acros average", description=__doc__)
    parser.add_argument("results", nargs="+", help="One JSON file a language, all of one task.")
    parser.add_argument("--resamples", type=positive, default=10_000, help="Of each language's items.")
    parser.add_argument("--seed", type=int, default=PAPERS_SEED, help="For the bootstrap.")
    flags = parser.parse_args(argv)

    results = [Result.load(path) for path in flags.results]
    result = average(results, flags.resamples, flags.seed)
    print(f"{result}\nlow and high bound the 95% interval")
