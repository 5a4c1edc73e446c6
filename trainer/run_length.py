"""Turn epochs into steps, since the trainers' streams have no end."""

import itertools
import math
from collections.abc import Iterable

from tqdm.auto import tqdm

from acros.trainer.arguments import PathwayArguments

PERIODIC_EVENTS = ("eval", "save", "logging")


def set_length(args: PathwayArguments, one_pass: Iterable[object]) -> None:
    """Set `args.max_steps`, and turn each "epoch" strategy into a number of steps.

    `one_pass` gives the rows of one epoch. No more of them are read than the run will use.
    """
    each_epoch = [event for event in PERIODIC_EVENTS if getattr(args, f"{event}_strategy") == "epoch"]
    if args.max_steps > 0 and not each_epoch:
        return

    most_steps = args.max_steps if args.max_steps > 0 else args.step_limit  # Below 1, there is no limit.
    if most_steps > 0:
        one_pass = itertools.islice(one_pass, most_steps * args.rows_a_step)
    rows = sum(1 for _ in tqdm(one_pass, "Counting rows", unit=" rows", delay=2, disable=args.disable_tqdm))

    if args.max_steps <= 0:
        steps = max(1, math.ceil(rows * args.num_train_epochs / args.rows_a_step))
        args.max_steps = min(steps, most_steps) if most_steps > 0 else steps

    steps_per_epoch = max(1, round(rows / args.rows_a_step))
    for event in each_epoch:
        strategies = type(getattr(args, f"{event}_strategy"))  # Saving has an enumeration of its own.
        setattr(args, f"{event}_strategy", strategies("steps"))
        setattr(args, f"{event}_steps", steps_per_epoch)
