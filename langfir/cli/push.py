"""Add a saved steering vector to a Hub repository, keeping the languages that are there."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from acros_common.cli.parser import Parser
from langfir import SteeringVector


def main(argv: Sequence[str]) -> None:
    flags = _parser().parse_args(argv)
    vector = SteeringVector.from_pretrained(flags.vectors, flags.language)
    url = vector.push_to_hub(flags.repo, private=flags.private or None, overwrite=flags.overwrite)
    print(f"pushed: {url}")


def push_command(repo: str, vector_file: Path) -> str:
    """Return the command line that pushes `vector_file`."""
    return shlex.join(["langfir", "push", repo, "--vectors", str(vector_file.absolute())])


def _parser() -> Parser:
    parser = Parser(prog="langfir push", description=__doc__)
    parser.add_argument("repo", help="Such as you/vectors. It is created if it does not exist.")
    parser.add_argument("--vectors", default="vectors", help="A folder of vectors, or one vector's file.")
    parser.add_argument("--language", help="Which of the folder's vectors, if it has several.")
    parser.add_argument("--private", action="store_true", help="Make a new repository private.")
    parser.add_argument("--overwrite", action="store_true", help="Replace this language's vector for another model.")
    return parser
