"""What an evaluation returns. LangFIR returns the same class, so it is defined in `acros_common`."""

from acros_common.results import Result

__all__ = ["Result"]
