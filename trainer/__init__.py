"""Trainers for ACROS models, installed as `acros.trainer`."""

from acros.trainer.induction import InductionTrainer
from acros.trainer.induction_arguments import InductionArguments
from acros.trainer.sensia import SensiaTrainer
from acros.trainer.sensia_arguments import SensiaArguments

__all__ = ["InductionArguments", "InductionTrainer", "SensiaArguments", "SensiaTrainer"]
