import copy

from acros.trainer import InductionArguments


def test_a_default_replaces_the_presets_value_and_never_the_users():
    args = InductionArguments("unused", learning_rate=0.1)
    args.set_defaults(learning_rate=0.5, weight_decay=0.25)
    assert (args.learning_rate, args.weight_decay) == (0.1, 0.25)


def test_a_copy_has_its_own_defaults():
    args = InductionArguments("unused")
    copy.copy(args).set_defaults(min_gate=0.01)
    assert args.min_gate is None
    assert "min_gate" not in args.defaulted
