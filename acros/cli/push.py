"""Push a saved ACROS checkpoint or adapter to the Hub, and nothing else that lies in its folder."""

from collections.abc import Sequence
from pathlib import Path

from acros.trainer.saving import push_run
from acros_common.cli.parser import Parser
from hub_acros import Repository


def main(argv: Sequence[str]) -> None:
    """Run `acros push` with the arguments `argv`."""
    parser = Parser(prog="acros push", description=__doc__)
    parser.add_argument("repo", help="Such as you/senses. It is created if it does not exist.")
    parser.add_argument("folder", help="A run's --output_dir, or a folder that a model was saved to.")
    parser.add_argument("--revision", help="A branch; by default main.")
    parser.add_argument("--private", action="store_true", help="Make a new repository private.")
    flags = parser.parse_args(argv)

    repository = Repository(flags.repo, flags.private or None, revision=flags.revision)
    commit = push_run(repository, Path(flags.folder).expanduser(), "Upload an ACROS model")
    print(f"pushed: {commit.commit_url}")
