"""The `acros` command. `acros_common.cli.programs` lists its subcommands, and the function here that runs each."""

from acros_common.cli.programs import ACROS, one_line_errors

__all__ = ["main", "one_line_errors"]

main = ACROS.run
