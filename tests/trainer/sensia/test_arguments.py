import math

import pytest

from acros.trainer import SensiaArguments
from support.sensia import PAIRS, make_trainer
from support.tiny import tiny_acros


def test_the_guide_is_on_only_where_the_backbone_can_follow_a_lexicon():
    assert SensiaArguments("unused").guide_weight > 0
    others = ({"losses": "sense,lm"}, {"lexicon": False}, {"backbone": "frozen"}, {"preset": "paper", "bf16": False})
    assert not any(SensiaArguments("unused", **options).guide_weight for options in others)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backbone": "half"}, "full, lora, frozen"),
        ({"losses": "context,words"}, "context,sense,lm"),
        ({"model": tiny_acros(sense_network="dictionary"), "lexicon": True}, "cannot hold the lexicon"),
        ({"model": tiny_acros(sense_network="dictionary"), "guide_weight": 5}, "drop --guide_weight"),
        ({"lexicon": False, "guide_weight": 5}, "guide_weight does nothing"),
        ({"max_length": 4096}, "use 512 or less"),
        ({"guide_weight": -1}, "guide_weight=-1; use 0 or more"),
        ({"source_lm_weight": math.nan}, "source_lm_weight=nan"),
        ({"alignment_share": 0.6}, "more than 1"),
        ({"per_device_train_batch_size": 1}, "no negatives"),
        ({"language_id": "lid.ftz"}, "target_language"),
        ({"target_language": "Indonesian"}, "not a language code"),
        ({"held_out": PAIRS[:1]}, "2 held-out pairs"),
    ],
)
def test_bad_settings_are_refused(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        make_trainer(tmp_path, **options)
