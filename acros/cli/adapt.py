"""Adapt an ACROS model to another language, from sentence pairs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from transformers import set_seed

from acros.cli.training_inputs import GivenFlags, TrainingInputs, check_apart
from acros.loading import load_model
from acros.trainer import SensiaArguments, SensiaTrainer
from acros.trainer.arguments import option
from acros.trainer.dry_run import dry_run
from acros_common.cli.files import announced, pairs_from
from acros_common.cli.flags import Parser
from acros_common.data import read_texts
from acros_common.data.pairs import Pair, Pairs
from acros_common.data.texts import held_out_items


@dataclass
class SensiaInputs(TrainingInputs):
    """The model and the pairs of `acros adapt`."""

    model: str | None = option(None, "An ACROS model's folder or Hub id.")
    data: list[str] | None = option(None, "Two aligned files, source first; or one table, or a Hub dataset's id.")
    eval_data: list[str] | None = option(None, "Held-out pairs. By default, up to 64 are taken out of --data.")
    text: str | None = option(None, "Running text in the target language. By default the pairs' targets are joined.")
    columns: list[str] | None = option(None, "The source and target columns, by name or by number from 1.")


def main(argv: Sequence[str]) -> None:
    """Run `acros adapt`, and print the held-out figures before and after."""
    trainer = adapt(argv)
    if trainer is not None:
        print(report(trainer))


def adapt(argv: Sequence[str] | None, **defaults: object) -> SensiaTrainer | None:
    """Do what the flags in `argv` say. `defaults` are the values of flags that it does not give.

    Returns:
        The trainer, in the main process and if a model was saved; otherwise None.

    Example:
        >>> trainer = adapt(["--data", "en.txt", "id.txt"], model="runs/mine", output_dir="runs/mine-id")
        >>> print(report(trainer))
    """
    parser = Parser("acros adapt", __doc__, dataclasses=(SensiaInputs, SensiaArguments))
    parser.set_defaults(output_dir="runs/sensia")
    parser.set_defaults(**defaults)
    inputs, args = parser.parse_args_into_dataclasses(argv, look_for_args_file=False)
    _check_all_are_used(GivenFlags(parser, argv, args), inputs, args)
    trainer = _make_trainer(inputs, args)
    trainer.accelerator.print(f"{trainer.source}: {trainer.filtered}")
    if inputs.dry_run:
        trainer.accelerator.print(dry_run(trainer))
        return None
    trainer.train()
    return trainer if trainer.is_world_process_zero() else None


def report(trainer: SensiaTrainer) -> str:
    """Return, as text, a finished run's held-out figures and continuations before and after, and where it was saved."""
    results = trainer.run_results()
    lines = []
    if trainer.unadapted:
        lines.append(f"{results['eval_pairs']} held-out pairs, before -> after:")
    for name, before in trainer.unadapted.items():
        after = results[f"eval_{name}"]
        lines.append(f"  {name:<28}{before:9.3f} -> {after:.3f}")
    for one in trainer.continuations:
        lines += [f"{one['prompt']!r}", f"  before: {one['before']!r}", f"  after:  {one['after']!r}"]
    lines.append(f"saved to {trainer.args.output_dir}")
    return "\n".join(lines)


def _check_all_are_used(given: GivenFlags, inputs: SensiaInputs, args: SensiaArguments) -> None:
    if not args.trains_adapters:
        given.refuse_unused(["lora_rank"], "without --backbone merged or lora")
    if args.backbone in ("merged", "full") and inputs.dtype != "float32":
        given.refuse_unused(["dtype"], "for a backbone that is saved whole, which stays in float32")
    if args.similarity_model is None:
        given.refuse_unused(["min_similarity"], "without --similarity_model")
    if "lm" not in args.loss_names():
        lm_flags = ["lm_weight", "source_lm_weight", "predict_end", "label_smoothing_factor", "text", "text_length"]
        given.refuse_unused(lm_flags, "without lm among the --losses")


def _make_trainer(inputs: SensiaInputs, args: SensiaArguments) -> SensiaTrainer:
    """Flags, pairs and output folder are checked before the model is loaded."""
    if inputs.model is None or inputs.data is None:
        raise ValueError("pass --model with an ACROS model, and --data with two aligned files or a table of pairs")
    if not inputs.dry_run:
        check_apart(args, inputs.model, *inputs.data, *(inputs.eval_data or ()), *filter(None, [inputs.text]))
        args.starting_checkpoint()  # It raises if the run would replace another.
    pairs = announced(pairs_from(inputs.data, inputs, split=inputs.split, config_name=inputs.dataset_config))
    held_out = _held_out_pairs(pairs, inputs)
    text = None if inputs.text is None else announced(read_texts(inputs.text, encoding=inputs.encoding))

    set_seed(args.seed)
    backbone_is_frozen = args.backbone in ("lora", "frozen")  # Trained weights stay in float32.
    dtype = inputs.backbone_dtype(bool(args.bf16) and backbone_is_frozen)
    model, _ = load_model(inputs.model, dtype, "cpu")
    return SensiaTrainer(model, args, train_dataset=pairs, eval_dataset=held_out, text_dataset=text)


def _held_out_pairs(pairs: Pairs, inputs: SensiaInputs) -> Iterable[Pair] | None:
    if inputs.eval_data:
        return announced(pairs_from(inputs.eval_data, inputs))
    held_out = held_out_items(pairs)
    return held_out if len(held_out) >= 2 else None  # Retrieval takes two.
