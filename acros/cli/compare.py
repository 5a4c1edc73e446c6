"""Test the difference between two results of `acros eval`, or between two scores in one."""

from collections.abc import Sequence

from acros.evaluation.significance import compare
from acros_common.cli.options import positive
from acros_common.cli.parser import Parser
from acros_common.results import Result


def main(argv: Sequence[str]) -> None:
    """Run `acros compare`."""
    parser = Parser(prog="acros compare", description=__doc__)
    parser.add_argument("first", help="A result's JSON file.")
    parser.add_argument("second", nargs="?", help="Another; by default the same, with --scores.")
    parser.add_argument("--scores", nargs=2, metavar=("FIRST", "SECOND"), help="By default, all that both have.")
    parser.add_argument("--resamples", type=positive, default=10_000, help="Of the paired bootstrap.")
    parser.add_argument("--seed", type=int, default=0, help="For the bootstrap.")
    flags = parser.parse_args(argv)

    if not flags.second and not flags.scores:
        raise ValueError("give a second result, or two scores of this one with --scores")
    first = Result.load(flags.first)
    second = Result.load(flags.second or flags.first)
    result = compare(first, second, flags.scores, flags.resamples, flags.seed)
    print(f"{result}\n{result.settings['items']:,} items; low and high bound the 95% interval of second - first")
