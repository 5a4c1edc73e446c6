"""Fit induction's `quick` preset, which was tuned on SmolLM2-135M at K = 32, to a model of another shape."""

import torch
from transformers import PreTrainedTokenizerBase

from acros.trainer.induction.arguments import InductionArguments
from acros_common.models.batching import context_length
from acros_common.samples import sample_path
from backbone_acros import head_input
from modeling_acros import AcrosForCausalLM

TUNED_SENSES = 32
TUNED_STATE_SIZE = 720.0  # An L1 norm, a little above SmolLM2-135M's: Adam moves a query by its rate times this.
PROBE_CHARACTERS = 1000
PROBE_TOKENS = 64
GATE_FLOOR = 0.25  # of the gate's start


@torch.no_grad()
def fit_to_shape(model: AcrosForCausalLM, tokenizer: PreTrainedTokenizerBase, args: InductionArguments) -> None:
    """Scale down the contextualization layer and the default learning rates, and give the gate a floor, as needed.

    Large states would saturate the senses' attention, so that most words could not be edited. With few senses, the
    diversity loss would wear sense 0 down while the gate is closed.
    """
    attention_scale = min(1.0, TUNED_STATE_SIZE / _state_size(model, tokenizer))
    sense_scale = min(1.0, model.config.num_senses / TUNED_SENSES)
    model.pathway.contextualization.weight.mul_(attention_scale)

    preset = args.presets[args.preset]
    args.set_defaults(
        learning_rate=_rounded(preset["learning_rate"] * attention_scale),
        sense_learning_rate=_rounded(preset["sense_learning_rate"] * sense_scale),
    )
    is_scaled = attention_scale < 1 or sense_scale < 1
    if is_scaled and args.gate_init > 0:
        args.set_defaults(min_gate=GATE_FLOOR * args.gate_init)


def _rounded(learning_rate: float) -> float:
    """To two digits, so that every process and every resumed run gets one value."""
    return float(f"{learning_rate:.2g}")


def _state_size(model: AcrosForCausalLM, tokenizer: PreTrainedTokenizerBase) -> float:
    """The median L1 norm of the backbone's last states, on a sample of prose."""
    text = sample_path("prose.txt").read_text(encoding="utf-8")[:PROBE_CHARACTERS]
    length = min(PROBE_TOKENS, context_length(model) or PROBE_TOKENS)
    ids = tokenizer(text)["input_ids"][:length]
    states = head_input(model.backbone, input_ids=torch.tensor([ids], device=model.device))
    return states.float().abs().sum(-1).median().item()
