"""Trainers for ACROS models, installed as `acros.trainer`."""

from acros.trainer.induction.arguments import InductionArguments
from acros.trainer.induction.trainer import InductionTrainer
from acros.trainer.sensia.arguments import SensiaArguments
from acros.trainer.sensia.trainer import SensiaTrainer

__all__ = ["InductionArguments", "InductionTrainer", "SensiaArguments", "SensiaTrainer"]
