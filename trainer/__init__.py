"""Trainers for ACROS models, installed as `acros.trainer`."""

from acros.trainer.arguments import InductionArguments
from acros.trainer.induction import InductionTrainer

__all__ = ["InductionArguments", "InductionTrainer"]
