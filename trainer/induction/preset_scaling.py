"""Fit induction's `quick` preset, which was tuned on SmolLM2-135M at K = 32, to a model of another shape."""

from typing import Any

import torch

from acros_common.models.batching import context_length
from acros_common.samples import sample_path
from backbone_acros import head_input

TUNED_SENSES = 32
TUNED_STATE_SIZE = 720.0  # An L1 norm, a little above SmolLM2-135M's: Adam moves a query by its rate times this.
PROBE_TOKENS = 64
GATE_FLOOR = 0.25  # of the gate's start


@torch.no_grad()
def fit_to_shape(model: Any, tokenizer: Any, args: Any) -> None:
    """Lower those of the preset's settings that the user did not give.

    Large states would saturate the senses' attention, so that most words could not be edited. With few senses, the
    diversity loss would wear sense 0 down while the gate is closed.
    """
    attention = min(1.0, TUNED_STATE_SIZE / _state_size(model, tokenizer))
    senses = min(1.0, model.config.num_senses / TUNED_SENSES)
    model.pathway.contextualization.weight.mul_(attention)
    for name, share in (("learning_rate", attention), ("sense_learning_rate", senses)):
        if name in args.from_preset:  # Rounded, so that every process and every resumed run gets one value.
            setattr(args, name, float(f"{args.presets[args.preset][name] * share:.2g}"))
    if args.min_gate is None and min(attention, senses) < 1 and args.gate_init > 0:
        args.min_gate, args.from_preset = GATE_FLOOR * args.gate_init, [*args.from_preset, "min_gate"]


def _state_size(model: Any, tokenizer: Any) -> float:
    ids = tokenizer(sample_path("prose.txt").read_text(encoding="utf-8")[:1000])["input_ids"]
    ids = torch.tensor([ids[: min(PROBE_TOKENS, context_length(model) or PROBE_TOKENS)]], device=model.device)
    return head_input(model.backbone, input_ids=ids).float().abs().sum(-1).median().item()
