"""Trainers for ACROS models, installed as `acros.trainer`.

`induction/` and `sensia/` each hold one trainer, whose `compute_loss` is the paper's objective. The modules beside them
hold what both share.
"""

from acros.trainer.induction.arguments import InductionArguments
from acros.trainer.induction.trainer import InductionTrainer
from acros.trainer.sensia.arguments import SensiaArguments
from acros.trainer.sensia.trainer import SensiaTrainer

__all__ = ["InductionArguments", "InductionTrainer", "SensiaArguments", "SensiaTrainer"]
