"""Give a frozen decoder a sense pathway, and train it on your text, or on text that the decoder writes."""

from collections.abc import Sequence
from dataclasses import dataclass

from transformers import BitsAndBytesConfig, set_seed

from acros.cli.training_inputs import GivenFlags, TrainingInputs, check_apart
from acros.loading import read_config
from acros.senses.checks import tokenizer_for
from acros.trainer import InductionArguments, InductionTrainer
from acros.trainer.arguments import LEARNING_RATES, option
from acros.trainer.checkpoints import saved_config
from acros.trainer.dry_run import dry_run
from acros.trainer.induction.own_text import count_tokens, write_texts
from acros_common.cli.files import announced, file_options
from acros_common.cli.flags import TEXT_COLUMN, Parser
from acros_common.data import read_texts
from acros_common.data.columns import Row
from acros_common.data.texts import Texts, hold_out
from acros_common.extras import require
from acros_common.hub import hub_options
from acros_common.json_types import JsonObject
from modeling_acros import AcrosForCausalLM

#: The settings that define each control.
BACKPACKS: dict[str, JsonObject] = {
    "continued": {"train_backbone": True, "clm_weight": 1.0},
    "distilled": {"train_backbone": True},
    "frozen": {"train_backbone": False},
}
OUR_NETWORKS = ("dictionary", "meanings")  # Each is trained by the preset of its name.
PAPERS_FLAGS = ("backpack", "sense_init", "sense_intermediate_scale", "cache_states")  # They ask for its network.
FEWEST_TOKENS = 22_000  # A reader learns too little from less.
FLAGS_FOR_TEXT = (
    *("max_steps", "num_train_epochs", "step_limit", "warmup_steps", "weight_decay"),
    *("clm_weight", "distillation_temperature", "diversity_weight", "min_gate", "cache_states", *LEARNING_RATES),
)


@dataclass
class InductionInputs(TrainingInputs):
    """The model and the text of `acros induce`."""

    model: str = option("HuggingFaceTB/SmolLM2-135M", "A decoder's Hub id or folder, or an ACROS model to train on.")
    data: str | None = option(None, "A file of texts, a table, a folder, or a Hub dataset. Else the model writes some.")
    eval_data: str | None = option(None, "Held-out text. By default, up to 64 documents are taken out of --data.")
    text_column: str | None = option(None, TEXT_COLUMN.help)
    num_senses: int | None = option(None, "K, the senses of each token; 32 for a new pathway.")
    sense_intermediate_scale: int | None = option(None, "The sense network's hidden width, in embeddings; 4 if new.")
    num_atoms: int | None = option(None, "The size of a new dictionary; 1,024 by default.")
    backpack: str | None = option(None, "Train the paper's Backpack control instead: continued, distilled or frozen.")
    quantize: str | None = option(None, "Load the backbone in 4bit or 8bit, with bitsandbytes.")
    device_map: str | None = option(None, "auto spreads the backbone over all devices, and offloads the rest.")
    init_only: bool = option(False, "Save the pathway as it is before training, to see what training adds.")


def main(argv: Sequence[str]) -> None:
    """Run `acros induce`, and print the run's results."""
    trainer = induce(argv)
    if trainer is None:
        return
    for name, value in trainer.run_results().items():
        print(f"{name}: {value:.6g}")
    print(f"saved to {trainer.args.output_dir}")


def induce(argv: Sequence[str] | None, **defaults: object) -> InductionTrainer | None:
    """Do what the flags in `argv` say. `defaults` are the values of flags that it does not give.

    Returns:
        The trainer, in the main process and if a model was saved; otherwise None.

    Example:
        >>> trainer = induce(["--max_steps", "20"], data="corpus.txt", output_dir="runs/mine")
    """
    parser = Parser("acros induce", __doc__, dataclasses=(InductionInputs, InductionArguments))
    parser.set_defaults(output_dir="runs/acros", preset="meanings")
    parser.set_defaults(**defaults)
    inputs, args = parser.parse_args_into_dataclasses(argv, look_for_args_file=False)
    given = GivenFlags(parser, argv, args)
    if "preset" not in given and "preset" not in defaults and not _can_train_reader(inputs, args, given):
        parser.set_defaults(preset="quick")
        inputs, args = parser.parse_args_into_dataclasses(argv, look_for_args_file=False)
    trainer = _make_trainer(inputs, args, given)
    if inputs.dry_run:
        trainer.accelerator.print(dry_run(trainer))
        return None
    if inputs.init_only:
        trainer.save_model()
    else:
        trainer.train()
    return trainer if trainer.is_world_process_zero() else None


def _can_train_reader(inputs: InductionInputs, args: InductionArguments, given: GivenFlags) -> bool:
    """Not with flags that are about the paper's network, nor on from a pathway that has no reader."""
    if any(name in given for name in PAPERS_FLAGS):
        return False
    if args.resume_from_checkpoint and (checkpoint := args.starting_checkpoint()):
        return saved_config(checkpoint).get("sense_network") == "meanings"
    try:
        config = read_config(inputs.model)
    except (OSError, ValueError):  # Loading says so, once the flags and the text have been checked.
        return True
    return config.model_type != "acros" or config.sense_network == "meanings"


def _make_trainer(inputs: InductionInputs, args: InductionArguments, given: GivenFlags) -> InductionTrainer:
    """Flags, text and output folder are checked before the model is loaded."""
    if inputs.data is None:
        _check_needs_no_text(inputs, args, given)
    if args.preset != "meanings":
        given.refuse_unused(["meaning_weight"], "without a reader, which --preset meanings trains")
    dtype = inputs.backbone_dtype(bool(args.bf16))
    if inputs.backpack is not None:
        _set_up_backpack(inputs.backpack, args, given)
    if args.clm_weight == 1:
        given.refuse_unused(["distillation_temperature"], "in a run without distillation")
    if args.preset in OUR_NETWORKS:
        given.refuse_unused(["sense_intermediate_scale"], "in a dictionary, which has no hidden layer")
    if not inputs.dry_run:
        check_apart(args, inputs.model, inputs.data, inputs.eval_data)
        checkpoint = args.starting_checkpoint()
        if checkpoint and inputs.init_only:
            raise ValueError("--init_only would replace the run that --resume_from_checkpoint names; give one of them")
    texts, held_out = _read_data(inputs)

    set_seed(args.seed)
    model = _load_model(inputs, args.preset, dtype)
    if args.preset == "meanings" and not inputs.init_only:
        texts, held_out = _with_enough_text(model, args, texts, held_out, inputs.dry_run)
    trainer = InductionTrainer(model, args, train_dataset=texts, eval_dataset=held_out or None)
    if args.packing and not trainer.args.packing:
        given.refuse_unused(["packing"], "with a backbone that is trained, or that cannot keep documents apart")
    return trainer


def _check_needs_no_text(inputs: InductionInputs, args: InductionArguments, given: GivenFlags) -> None:
    if args.preset not in OUR_NETWORKS:
        raise ValueError(f"the {args.preset} preset needs text; pass --data with a file or a Hub dataset's id")
    given.refuse_unused(["split", "dataset_config"], "without --data to train on")
    if args.preset == "meanings":
        return
    given.refuse_unused(FLAGS_FOR_TEXT, "without --data to train on")
    if inputs.dry_run or args.resume_from_checkpoint:
        raise ValueError("without --data there are no steps to time or to resume; pass --data, or drop that flag")


def _set_up_backpack(kind: str, args: InductionArguments, given: GivenFlags) -> None:
    """A flag that contradicts the control is refused, since the run would be another under its name."""
    if kind not in BACKPACKS:
        raise ValueError(f"--backpack {kind}; use continued, distilled or frozen")
    for name, value in BACKPACKS[kind].items():
        if name in given and getattr(args, name) != value:
            raise ValueError(
                f"--backpack {kind} means {name}={value}, not {getattr(args, name)}; drop --{name}, or choose "
                "another --backpack"
            )
        setattr(args, name, value)


def _read_data(inputs: InductionInputs) -> tuple[Texts | None, Texts | list[str] | None]:
    """The training text, and the held-out text."""
    options = file_options(inputs)
    texts = None
    if inputs.data is not None:
        texts = announced(read_texts(inputs.data, split=inputs.split, config_name=inputs.dataset_config, **options))
    if inputs.eval_data:
        return texts, announced(read_texts(inputs.eval_data, **options))
    return (None, None) if texts is None else hold_out(texts)


def _with_enough_text(
    model: AcrosForCausalLM,
    args: InductionArguments,
    texts: Texts | None,
    held_out: Texts | list[str] | None,
    is_dry_run: bool,
) -> tuple[Texts | None, Texts | list[str] | None]:
    """Return the training text with what the backbone writes, if a reader needs more, and the held-out text."""
    tokenizer = tokenizer_for(model, None)
    if texts is None:
        tokens = args.max_steps * args.rows_a_step * args.max_length if args.max_steps > 0 else FEWEST_TOKENS
    elif args.max_steps > 0 or "num_train_epochs" not in args.defaulted:
        tokens = 0  # The user has said how much of their text to read.
    else:
        tokens = FEWEST_TOKENS - count_tokens(tokenizer, texts, FEWEST_TOKENS)
    if not tokens:
        return texts, held_out

    tokens = min(tokens, FEWEST_TOKENS) if is_dry_run else tokens
    args.distributed_state.print(f"The model writes {tokens:,} tokens of text to learn from.")
    if not getattr(model, "hf_device_map", None):
        model.to(args.device)
    written = write_texts(model, tokenizer, tokens, args.seed, progress=not args.disable_tqdm)
    description = "text that the model wrote" if texts is None else f"{texts}, and text that the model wrote"
    rows = [Row(number, (text,)) for number, text in enumerate([*(texts or ()), *written], 1)]
    together = Texts(rows.__iter__, description, "document")
    return hold_out(together) if texts is None and held_out is None else (together, held_out)


def _load_model(inputs: InductionInputs, preset: str, dtype: str) -> AcrosForCausalLM:
    """A plain decoder gets a new pathway. An ACROS model must already have the shape that the flags ask for."""
    shape = _asked_shape(inputs, preset)
    options = {"dtype": dtype, "device_map": inputs.device_map, **hub_options(inputs.model)}
    if inputs.quantize is not None:
        options["quantization_config"] = _quantization(inputs.quantize, dtype)
    config = read_config(inputs.model)
    if config.model_type != "acros":
        return AcrosForCausalLM.from_backbone(inputs.model, **shape, **options)
    for name, asked in shape.items():
        actual = getattr(config, name)
        if actual != asked:
            raise ValueError(f"{inputs.model} has a pathway with {name}={actual}, not {asked}; start from its backbone")
    return AcrosForCausalLM.from_pretrained(inputs.model, **options)


def _quantization(bits: str, dtype: str) -> BitsAndBytesConfig:
    if bits not in ("4bit", "8bit"):
        raise ValueError(f"--quantize {bits}; use 4bit or 8bit")
    require("bitsandbytes", "quantization")
    if bits == "8bit":
        return BitsAndBytesConfig(load_in_8bit=True)
    return BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype)


def _asked_shape(inputs: InductionInputs, preset: str) -> JsonObject:
    if inputs.num_atoms is not None and preset not in OUR_NETWORKS:
        raise ValueError("--num_atoms is the size of a dictionary; use --preset meanings or --preset dictionary")
    shape = {
        "num_senses": inputs.num_senses,
        "sense_intermediate_scale": inputs.sense_intermediate_scale,
        "output_mode": "backpack" if inputs.backpack else None,
        "sense_network": preset if preset in OUR_NETWORKS else None,
        "num_atoms": inputs.num_atoms,
    }
    return {name: value for name, value in shape.items() if value is not None}
