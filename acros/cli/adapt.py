"""Adapt an ACROS model to another language, from sentence pairs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from transformers import set_seed

from acros.cli.training_inputs import TrainingInputs
from acros.loading import load_model
from acros.trainer import SensiaArguments, SensiaTrainer
from acros.trainer.dry_run import dry_run
from acros.trainer.options import option
from acros_common.cli.options import pairs_from
from acros_common.cli.parser import Parser
from acros_common.data.holdout import held_out_items


@dataclass
class Inputs(TrainingInputs):
    model: str | None = option(None, "An ACROS model's folder or Hub id.")
    data: list[str] | None = option(None, "Two aligned files, source first; or one table, or a Hub dataset's id.")
    eval_data: list[str] | None = option(None, "Held-out pairs. By default, up to 64 are taken out of --data.")
    columns: list[str] | None = option(None, "A table's source and target columns.")


def adapt(argv: Sequence[str] | None, **defaults: Any) -> SensiaTrainer | None:
    """Do what the flags say. Returns the trainer, in the main process and if a model was saved."""
    parser = Parser((Inputs, SensiaArguments), prog="acros adapt", description=__doc__)
    parser.set_defaults(**{"output_dir": "runs/sensia", **defaults})
    inputs, args = parser.parse_args_into_dataclasses(argv, look_for_args_file=False)
    if inputs.model is None or inputs.data is None:
        raise ValueError("pass --model with an ACROS model, and --data with two aligned files or a table of pairs")
    if not inputs.dry_run:
        args.starting_checkpoint()
    pairs = pairs_from(inputs.data, inputs, split=inputs.split, config_name=inputs.dataset_config)
    held_out: Any = pairs_from(inputs.eval_data, inputs) if inputs.eval_data else held_out_items(pairs)
    if not inputs.eval_data and len(held_out) < 2:
        held_out = None

    set_seed(args.seed)
    model, _ = load_model(inputs.model, inputs.backbone_dtype(args.bf16 and args.backbone != "full"), "cpu")
    trainer = SensiaTrainer(model, args, train_dataset=pairs, eval_dataset=held_out)
    trainer.accelerator.print(f"{pairs}: {trainer.filtered}")
    if inputs.dry_run:
        trainer.accelerator.print(dry_run(trainer))
        return None
    trainer.train()
    return trainer if trainer.is_world_process_zero() else None


def report(trainer: SensiaTrainer) -> str:
    results = trainer.run_results()
    lines = [f"{results['eval_pairs']} held-out pairs, before -> after:"] if trainer.unadapted else []
    lines += [f"  {name:<28}{was:9.3f} -> {results[f'eval_{name}']:.3f}" for name, was in trainer.unadapted.items()]
    return "\n".join([*lines, f"saved to {trainer.args.output_dir}"])


def main(argv: Sequence[str]) -> None:
    if trainer := adapt(argv):
        print(report(trainer))
