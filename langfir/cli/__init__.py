"""The `langfir` command. `acros_common.cli.programs` lists its subcommands, and the function here that runs each."""

from acros_common.cli.programs import LANGFIR

__all__ = ["main"]

main = LANGFIR.run
