import copy

from acros.trainer import InductionArguments
from support.induction import TEXTS, make_trainer


def test_a_default_replaces_the_presets_value_and_never_the_users():
    args = InductionArguments("unused", learning_rate=0.1)
    args.set_defaults(learning_rate=0.5, weight_decay=0.25)
    assert (args.learning_rate, args.weight_decay) == (0.1, 0.25)


def test_a_copy_has_its_own_defaults():
    args = InductionArguments("unused")
    copy.copy(args).set_defaults(min_gate=0.01)
    assert args.min_gate is None
    assert "min_gate" not in args.defaulted


def test_epochs_and_the_step_limit_set_the_length(tmp_path):
    options = {"max_steps": -1, "packing": False, "max_length": 256, "per_device_train_batch_size": 4}
    assert make_trainer(tmp_path, **options).args.max_steps == 3
    assert make_trainer(tmp_path, num_train_epochs=5, **options).args.max_steps == 15
    assert make_trainer(tmp_path, step_limit=2, **options).args.max_steps == 2


def test_epoch_strategies_fire_each_pass_and_the_best_models_results_are_saved(tmp_path):
    options = {"packing": False, "max_length": 256, "per_device_train_batch_size": 6, "sense_learning_rate": 1.0}
    options |= {"eval_strategy": "epoch", "save_strategy": "epoch", "metric_for_best_model": "perplexity"}
    trainer = make_trainer(
        tmp_path, held_out=TEXTS[:2], max_steps=-1, num_train_epochs=3, load_best_model_at_end=True, **options
    )
    trainer.train()
    *during, _ = [(log["eval_perplexity"], log["step"]) for log in trainer.state.log_history if "eval_loss" in log]
    results = trainer.model.config.training_runs[0]["results"]
    assert [step for _, step in during] == [2, 4, 6]
    assert (results["eval_perplexity"], results["steps"]) == min(during)
