"""Hold a resumed run to the settings and the inputs that it began with."""

import json
import warnings
from pathlib import Path

import torch
import transformers

from acros.trainer.arguments import LEARNING_RATES, PathwayArguments
from acros.trainer.checkpoints import ARGUMENTS_FILE, RunRecord, saved_config, saved_run
from acros_common.json_types import JsonObject
from configuration_acros import AcrosConfig

# Their defaults follow the preset, the model or the release, so a resumed run takes the values that it began with.
RESTORED = (*LEARNING_RATES, "lm_weight", "min_gate", "guide_weight", "source_lm_weight", "predict_end")
MODEL_SHAPE = ("base_model", "num_senses", "sense_intermediate_scale", "output_mode")
MAY_DIFFER = ("max_steps", "sense_init")  # `check_length` has a rule for the first. The second is past.

# Those of `TrainingArguments` that change the weights, and that a model card may leave out.
TRAINER_SETTINGS = (
    "world_size",
    "per_device_train_batch_size",
    "gradient_accumulation_steps",
    "shuffle_seed",
    "lr_scheduler_type",
    "lr_scheduler_kwargs",
    "optim",
    "optim_args",
    "optim_target_modules",
    "adam_beta1",
    "adam_beta2",
    "adam_epsilon",
    "max_grad_norm",
    "fp16",
    "tf32",
    "neftune_noise_alpha",
    "load_best_model_at_end",
)
# They decide which checkpoint is the best.
BEST_MODEL_SETTINGS = ("metric_for_best_model", "greater_is_better", "eval_steps", "save_steps")
SHOWN_AS = {"shuffle_seed": "data_seed"}
REMEDY = "or start a new run from it with --model"


def trainer_settings(args: PathwayArguments) -> JsonObject:
    """Return the settings of the optimizer, the batches and the precision, as they are after a trip through JSON."""
    names = TRAINER_SETTINGS + BEST_MODEL_SETTINGS if args.load_best_model_at_end else TRAINER_SETTINGS
    settings = {SHOWN_AS.get(name, name): getattr(args, name, None) for name in names}
    settings["lr_scheduler_kwargs"] = settings["lr_scheduler_kwargs"] or None  # Its default varies by release.
    return json.loads(json.dumps(settings))


def environment(args: PathwayArguments) -> JsonObject:
    """Return what can change the rounding of a run, and is not the user's to keep."""
    on_cpu = args.device.type == "cpu"
    return {
        "device": args.device.type,
        "threads": torch.get_num_threads() if on_cpu else None,
        "torch": str(torch.__version__),
        "transformers": transformers.__version__,
    }


def restore_defaults(args: PathwayArguments, checkpoint: str) -> None:
    """Give `args` the defaults that the run in `checkpoint` began with, even if a later release has changed them."""
    began_with = saved_run(checkpoint)["settings"]
    restored = args.defaulted.intersection(RESTORED, began_with)
    args.set_defaults(**{name: began_with[name] for name in restored})


def check_same_run(checkpoint: str, config: AcrosConfig, settings: JsonObject) -> None:
    """Raise a ValueError unless a model with `config`, trained with `settings`, continues the run in `checkpoint`.

    The optimizer's state would override other settings, and make the card false.
    """
    run = saved_run(checkpoint)
    then = {**_shape(saved_config(checkpoint)), **run["settings"]}
    now = {**_shape(config.to_dict()), **settings}
    _check_settings(checkpoint, then, now)


def check_same_record(checkpoint: str, then: RunRecord, now: RunRecord) -> None:
    """Raise a ValueError unless the run that `now` describes has the settings and the inputs of that in `then`."""
    _check_settings(checkpoint, then.settings, now.settings)
    for name, digest in then.fingerprints.items():
        if now.fingerprints.get(name) != digest:
            raise ValueError(changed_input(name, checkpoint))
    for name, value in then.environment.items():
        if now.environment.get(name) != value:
            warnings.warn(
                f"{checkpoint} was trained with {name}={value!r}, not {now.environment.get(name)!r}, so the weights "
                "may differ from an unbroken run's by rounding",
                stacklevel=2,
            )
            return


def changed_input(name: str, checkpoint: str) -> str:
    """Return the refusal for an input, such as the "training data", that is not the run's own."""
    return f"the {name} changed since {checkpoint} was saved; resume with the run's own, {REMEDY}"


def check_unrecorded_run(checkpoint: str, args: PathwayArguments) -> None:
    """Check a checkpoint of release 0.1.0 against the arguments that it saved, and warn of the rest."""
    saved = json.loads(Path(checkpoint, ARGUMENTS_FILE).read_bytes())
    saved["data_seed"] = saved.get("seed") if saved.get("data_seed") is None else saved["data_seed"]
    saved["lr_scheduler_kwargs"] = saved.get("lr_scheduler_kwargs") or None
    _check_settings(checkpoint, saved, trainer_settings(args))
    warnings.warn(
        f"{checkpoint} is from an earlier release, and has no fingerprints or checksums: it cannot be checked that the "
        "data, the tokenizer and the base model are the run's own, or that its weights are unchanged",
        stacklevel=2,
    )


def check_length(checkpoint: str, max_steps: int, is_recorded: bool) -> None:
    """Raise a ValueError if `max_steps` is not the run's own, since the schedule of the steps taken followed that.

    A finished run may be lengthened, with a warning, and so may one of release 0.1.0, which allowed any length.
    """
    run = saved_run(checkpoint)
    steps = run["results"]["steps"]
    planned = run["settings"]["max_steps"]
    if max_steps == planned:
        return
    if steps > max_steps:
        raise ValueError(f"{checkpoint} is past max_steps={max_steps}; resume with max_steps={planned}")
    if is_recorded and steps < planned:
        raise ValueError(
            f"{checkpoint} was trained with max_steps={planned}, not {max_steps}; finish the run with its own length, "
            "and then resume it with a greater one"
        )
    warnings.warn(
        f"{checkpoint} followed the schedule of max_steps={planned}, so the weights will not be those of an unbroken "
        f"run of {max_steps} steps",
        stacklevel=2,
    )


def _check_settings(checkpoint: str, then: JsonObject, now: JsonObject) -> None:
    for name, value in then.items():
        if name in now and name not in MAY_DIFFER and now[name] != value:
            raise ValueError(
                f"{checkpoint} was trained with {name}={value!r}, not {now[name]!r}; resume with the run's own "
                f"settings, {REMEDY}"
            )


def _shape(config: JsonObject) -> JsonObject:
    shape = {name: config.get(name) for name in MODEL_SHAPE}
    return {**shape, "sense_network": config.get("sense_network", "paper")}
