import math

import pytest

from acros.trainer import SensiaArguments
from support.sensia import PAIRS, make_trainer
from support.tiny import tiny_acros


def test_the_guide_is_on_only_with_a_lexicon():
    assert SensiaArguments("unused").guide_weight > 0
    others = ({"losses": "sense,lm"}, {"lexicon": False}, {"preset": "paper", "bf16": False})
    assert not any(SensiaArguments("unused", **options).guide_weight for options in others)


def test_smaller_weights_get_a_lower_rate_unless_one_is_given(tmp_path):
    def rate(size, **options):
        model = tiny_acros()
        for weight in model.backbone.parameters():
            weight.data.fill_(size)
        return make_trainer(tmp_path, model, **options).args.learning_rate

    assert rate(0.02) == pytest.approx(rate(0.1) / 5, rel=0.1)
    assert rate(0.02, learning_rate=0.5) == 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backbone": "half"}, "merged, lora, full, frozen"),
        ({"losses": "context,words"}, "context,sense,lm"),
        ({"save_backbone": False}, "must save it"),
        ({"text_length": 4096}, "text_length=4096"),
        ({"lexicon": False, "guide_weight": 5}, "guide_weight does nothing"),
        ({"max_length": 4096}, "use 512 or less"),
        ({"guide_weight": -1}, "guide_weight=-1; use 0 or more"),
        ({"loop_weight": -1}, "loop_weight=-1; use 0 or more"),
        ({"loop_weight": 1, "losses": "context,sense"}, "loop_weight does nothing"),
        ({"source_lm_weight": math.nan}, "source_lm_weight=nan"),
        ({"alignment_share": 0.6, "polish_share": 0.5}, "more than 1"),
        ({"per_device_train_batch_size": 1}, "no negatives"),
        ({"language_id": "lid.ftz"}, "target_language"),
        ({"target_language": "Indonesian"}, "not a language code"),
        ({"held_out": PAIRS[:1]}, "2 held-out pairs"),
    ],
)
def test_bad_settings_are_refused(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        make_trainer(tmp_path, **options)
