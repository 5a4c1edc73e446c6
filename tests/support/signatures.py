"""Describe a public name or a command in plain data, so that two releases can be compared."""

import argparse
import dataclasses
import importlib
import inspect
from unittest import mock

from transformers import TrainingArguments

# These belong to Transformers, and vary with its release.
INHERITED = {field.name for field in dataclasses.fields(TrainingArguments)}


def resolve(path):
    """The object at `module:Name` or `module:Name.member`."""
    module, _, names = path.partition(":")
    found = importlib.import_module(module)
    for name in names.split("."):
        found = getattr(found, name)
    return found


def parameters_of(value):
    """`name`, `name=default`, `*args` or `**kwargs` for each parameter, with `*` before the keyword-only ones."""
    is_training_arguments = inspect.isclass(value) and issubclass(value, TrainingArguments)
    described = ["*"] if is_training_arguments else []
    for parameter in inspect.signature(value).parameters.values():
        if is_training_arguments and parameter.name in INHERITED:
            continue
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in described:
            described.append("*")
        described.append(str(parameter.replace(annotation=parameter.empty)))
    return described


class _Parsed(BaseException):
    pass


def flags_of(program, command):
    """For each spelling of each flag: how many values it takes, its default and its choices."""

    def stop(parser, *args, **kwargs):
        raise _Parsed(parser)

    try:
        with mock.patch.object(argparse.ArgumentParser, "parse_known_args", stop):
            importlib.import_module(f"{program}.cli").main([command])
    except _Parsed as parsed:
        (parser,) = parsed.args
    flags = {}
    positions = iter(range(len(parser._actions)))
    for action in parser._actions:
        if command in ("induce", "adapt") and action.dest in INHERITED:
            continue
        default = list(action.default) if isinstance(action.default, tuple) else action.default
        described = {"nargs": action.nargs, "default": default, "choices": list(action.choices or ())}
        for spelling in action.option_strings or [f"positional {next(positions)}"]:
            flags[spelling] = described
    return flags
