"""Induce senses beside a frozen decoder (section 3 of the paper)."""

from acros.trainer.induction.arguments import InductionArguments
from acros.trainer.induction.trainer import InductionTrainer

__all__ = ["InductionArguments", "InductionTrainer"]
