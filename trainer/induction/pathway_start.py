"""Choose how a pathway starts its training."""

import warnings

from torch import nn
from transformers import PreTrainedTokenizerBase

from acros.dictionary import build_dictionary
from acros.senses.checks import has_dictionary, is_built
from acros.trainer.checkpoints import checkpoint_folders
from acros.trainer.induction.arguments import InductionArguments
from acros.trainer.induction.initialisation import obstacle, start_from_embeddings
from acros.trainer.induction.preset_scaling import fit_to_shape
from modeling_acros import AcrosForCausalLM


def start_pathway(model: AcrosForCausalLM, tokenizer: PreTrainedTokenizerBase, args: InductionArguments) -> str:
    """Apply `sense_init` and `gate_init`, unless the pathway has been trained or is a Backpack's.

    A dictionary is built, if it has not been, and sets its own gate unless the user gave `gate_init`. A start
    that the user asked for and the pathway cannot have is refused.

    Returns:
        What the senses start from, in the model card's words: "embeddings", "random" or "the given weights".
    """
    if has_dictionary(model) and not is_built(model):
        _check_start(
            args, "a dictionary is built from the embeddings", sense_init="embeddings", gate_init=args.gate_init
        )
        build_dictionary(model, tokenizer, args.seed, progress=not args.disable_tqdm)
        if "gate_init" not in args.defaulted:
            nn.init.constant_(model.pathway.gate, args.gate_init)
        return "embeddings"
    if model.config.output_mode == "backpack" and not model.config.training_runs and model.pathway.gate != 0:
        _check_start(args, "a Backpack starts at random, with its gate open", sense_init="random")
        return "random"
    if model.config.training_runs or model.pathway.gate != 0:
        _check_start(args, "this pathway has been initialised already")
        return "the given weights"

    sense_init = args.sense_init
    reason = obstacle(model) if sense_init == "embeddings" else None
    if reason:
        _check_start(args, f"the senses cannot start from the embeddings, since {reason}", gate_init=args.gate_init)
        warnings.warn(f"the senses start at random, not from the embeddings: {reason}", stacklevel=3)
        sense_init = "random"
    if sense_init == "embeddings":
        start_from_embeddings(model, tokenizer, args.seed)
        if args.preset == "quick":
            fit_to_shape(model, tokenizer, args)
    nn.init.constant_(model.pathway.gate, args.gate_init)
    return sense_init


def _check_start(args: InductionArguments, reason: str, **possible: object) -> None:
    """Refuse a given `sense_init` or `gate_init` other than the `possible` one, unless the run has had its start."""
    if args.resume_from_checkpoint or (not args.overwrite_output_dir and checkpoint_folders(args.output_dir)):
        return
    for name in ("sense_init", "gate_init"):
        value = getattr(args, name)
        if name not in args.defaulted and value != possible.get(name):
            raise ValueError(f"{name}={value!r}, but {reason}; drop --{name}")
