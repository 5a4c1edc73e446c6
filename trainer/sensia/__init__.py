"""SENSIA: adapt an ACROS model to another language (section 4.3 of the paper)."""

from acros.trainer.sensia.arguments import SensiaArguments
from acros.trainer.sensia.trainer import SensiaTrainer

__all__ = ["SensiaArguments", "SensiaTrainer"]
