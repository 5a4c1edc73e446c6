import pytest

from acros.trainer import InductionArguments, InductionTrainer
from support.induction import TEXTS
from support.tiny import tiny_acros


def test_the_paper_preset_is_table_14():
    args = InductionArguments("unused", preset="paper")
    assert (args.max_length, args.per_device_train_batch_size, args.gradient_accumulation_steps) == (2048, 4, 8)
    assert (args.learning_rate, args.gate_learning_rate, args.weight_decay) == (2e-4, 2e-4, 0.1)
    assert (args.max_steps, args.get_warmup_steps(args.max_steps), args.bf16) == (40_000, 800, True)
    assert (args.clm_weight, args.distillation_temperature, args.diversity_weight) == (0.5, 2.0, 0.005)
    assert (args.lr_scheduler_type, args.max_grad_norm) == ("cosine", 1.0)


def test_the_callers_arguments_are_not_changed(tmp_path):
    with pytest.raises(ValueError, match="use 512 or less"):
        InductionTrainer(tiny_acros(), InductionArguments(str(tmp_path), max_length=4096), train_dataset=TEXTS)
    args = InductionArguments(str(tmp_path), preset="paper", bf16=False)
    assert InductionTrainer(tiny_acros(), args, train_dataset=TEXTS).args.max_length == 512
    assert (args.max_length, args.max_steps) == (2048, 40_000)
