import argparse
import copy

import pytest

from langfir.benchmark import PRESETS
from langfir.cli.experiments import add_experiment_flags, resolve_preset

PRESET = PRESETS["gemma-3-1b"]


@pytest.mark.parametrize(
    ("argv", "overridden"),
    [
        ([], {}),
        (["--model", "mine"], {"model": "mine"}),
        (["--sae", "mine"], {"sae": ["mine"], "sae_id": None}),
        (["--sae_id", "mine"], {"sae_id": "mine"}),
        (["--scales", "0.5"], {"absolute_scales": None}),
        (["--absolute_scales", "7"], {"absolute_scales": [7]}),
    ],
)
def test_a_preset_fills_in_what_the_flags_leave_out_and_changes_none(argv, overridden):
    parser = argparse.ArgumentParser()
    add_experiment_flags(parser, "runs", ["de"])
    flags = parser.parse_args(["--preset", "gemma-3-1b", *argv])
    before = copy.deepcopy(flags)
    assert resolve_preset(flags)._asdict() == {**PRESET._asdict(), "sae": [PRESET.sae], **overridden}
    assert flags == before
