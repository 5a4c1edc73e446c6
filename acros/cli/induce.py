"""Train a sense pathway beside a frozen decoder, on your text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from transformers import set_seed

from acros.cli.training_inputs import TrainingInputs
from acros.loading import read_config
from acros.trainer import InductionArguments, InductionTrainer
from acros.trainer.dry_run import dry_run
from acros.trainer.options import option
from acros_common.cli.options import file_options
from acros_common.cli.parser import Parser
from acros_common.data import read_texts
from acros_common.data.holdout import hold_out
from acros_common.hub import hub_options
from modeling_acros import AcrosForCausalLM


@dataclass
class Inputs(TrainingInputs):
    model: str = option("HuggingFaceTB/SmolLM2-135M", "A decoder's Hub id or folder, or an ACROS model to train on.")
    data: str | None = option(None, "A txt, JSONL, CSV, TSV or Parquet file, or a Hub dataset's id.")
    eval_data: str | None = option(None, "Held-out text. By default, up to 64 documents are taken out of --data.")
    text_column: str | None = option(None, "The column that holds the text.")
    num_senses: int | None = option(None, "K, the senses of each token; 32 for a new pathway.")
    sense_intermediate_scale: int | None = option(None, "The sense network's hidden width, in embeddings; 4 if new.")
    backpack: str | None = option(None, "Train the paper's Backpack control instead: continued, distilled or frozen.")
    init_only: bool = option(False, "Save the pathway as it is before training, to see what training adds.")


def induce(argv: Sequence[str] | None, **defaults: Any) -> InductionTrainer | None:
    """Do what the flags say. Returns the trainer, in the main process and if a model was saved."""
    parser = Parser((Inputs, InductionArguments), prog="acros induce", description=__doc__)
    parser.set_defaults(**{"output_dir": "runs/acros", **defaults})
    inputs, args = parser.parse_args_into_dataclasses(argv, look_for_args_file=False)
    trainer = _prepare(inputs, args)
    if inputs.dry_run:
        trainer.accelerator.print(dry_run(trainer))
        return None
    if inputs.init_only:
        trainer.save_model()
    else:
        trainer.train()
    return trainer if trainer.is_world_process_zero() else None


def _prepare(inputs: Inputs, args: InductionArguments) -> InductionTrainer:
    """Flags, text and output folder are checked before the model is loaded."""
    if inputs.data is None:
        raise ValueError("no text to train on; pass --data with a file or a Hub dataset's id")
    dtype = inputs.backbone_dtype(bool(args.bf16))
    if inputs.backpack not in (None, "continued", "distilled", "frozen"):
        raise ValueError(f"--backpack {inputs.backpack}; use continued, distilled or frozen")
    args.train_backbone = args.train_backbone or inputs.backpack in ("continued", "distilled")
    args.clm_weight = 1.0 if inputs.backpack == "continued" else args.clm_weight
    if not inputs.dry_run and args.starting_checkpoint() and inputs.init_only:
        raise ValueError("--init_only would replace the run that --resume_from_checkpoint names; give one of them")

    reading = file_options(inputs)
    texts = read_texts(inputs.data, split=inputs.split, config_name=inputs.dataset_config, **reading)
    texts, held_out = (texts, read_texts(inputs.eval_data, **reading)) if inputs.eval_data else hold_out(texts)

    set_seed(args.seed)
    model = _load(inputs, dtype)
    return InductionTrainer(model, args, train_dataset=texts, eval_dataset=held_out or None)


def _load(inputs: Inputs, dtype: str) -> AcrosForCausalLM:
    asked = {
        "num_senses": inputs.num_senses,
        "sense_intermediate_scale": inputs.sense_intermediate_scale,
        "output_mode": inputs.backpack and "backpack",
    }
    shape: dict[str, Any] = {name: value for name, value in asked.items() if value is not None}
    config = read_config(inputs.model)
    if config.model_type != "acros":
        return AcrosForCausalLM.from_backbone(inputs.model, dtype=dtype, **shape, **hub_options(inputs.model))
    for name, value in shape.items():
        if (has := getattr(config, name)) != value:
            raise ValueError(f"{inputs.model} has a pathway with {name}={has}, not {value}; start from its backbone")
    return AcrosForCausalLM.from_pretrained(inputs.model, dtype=dtype, **hub_options(inputs.model))


def main(argv: Sequence[str]) -> None:
    if trainer := induce(argv):
        for name, value in trainer.run_results().items():
            print(f"{name}: {value:.6g}")
        print(f"saved to {trainer.args.output_dir}")
