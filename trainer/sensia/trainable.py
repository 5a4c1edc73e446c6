"""What a run trains: adapters, the whole model, or its pathway alone."""

import statistics
from pathlib import Path

from transformers import set_seed

from acros.adapters import add_lora, language_modules
from acros.senses.checks import require_senses
from acros.trainer.sensia.arguments import SensiaArguments
from modeling_acros import AcrosForCausalLM
from origin_acros import is_quantized


def check_can_train(model: AcrosForCausalLM, args: SensiaArguments) -> None:
    """Raise an error unless `model` can be trained with `args`."""
    require_senses(model)
    if hasattr(model, "peft_config"):
        raise ValueError("the model has adapters already; merge them with merge_and_unload(), and use backbone='lora'")
    if not isinstance(args, SensiaArguments):
        raise TypeError(f"args is a {type(args).__name__}; use SensiaArguments")
    if args.trains_adapters and model.name_or_path:
        base_folder = Path(model.name_or_path).resolve()
        if base_folder == Path(args.output_dir).resolve():
            raise ValueError(
                f"the run would replace the base of its own adapters, {args.output_dir}; give another output_dir"
            )
    if args.backbone in ("merged", "full") and is_quantized(model.backbone):
        raise ValueError("a quantized backbone cannot be trained whole, or merged; use --backbone lora or frozen")
    if args.backbone == "merged" and not args.save_backbone:
        raise ValueError("this run changes the backbone, so it must save it; drop --save_backbone false")
    needs_negatives = args.loss_names() != ["lm"]
    if needs_negatives and args.train_batch_size * args.world_size < 2:
        raise ValueError("a batch of one pair has no negatives, and accumulation adds none; raise the batch size")


def make_trainable(model: AcrosForCausalLM, args: SensiaArguments) -> AcrosForCausalLM:
    """Freeze all but what `args.backbone` trains. With LoRA the result is PEFT's wrapper, which acts as the model."""
    model.requires_grad_(False)
    if args.trains_adapters:
        set_seed(args.seed)
        return add_lora(model.float() if args.backbone == "merged" else model, args.lora_rank)
    if args.backbone == "frozen":
        model.pathway.float().requires_grad_(True)
        return model
    for module in language_modules(model.float()):
        for parameter in module.parameters(recurse=False):
            parameter.requires_grad_(True)
    return model


def weight_size(model: AcrosForCausalLM) -> float:
    """Return the median root mean square of the backbone's matrices. Quantized ones do not show theirs."""
    matrices = [weight for weight in model.backbone.parameters() if weight.dim() == 2 and weight.is_floating_point()]
    return statistics.median(float(weight.detach().float().square().mean().sqrt()) for weight in matrices)
