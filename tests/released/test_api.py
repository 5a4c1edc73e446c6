"""A program written against release 0.1.0 keeps working. Never edit the two JSON files to make a test pass."""

import dataclasses
import json
from pathlib import Path

import pytest

from support.signatures import flags_of, parameters_of, resolve

NAMES = json.loads(Path(__file__).with_name("names-0.1.0.json").read_text(encoding="utf-8"))
COMMANDS = json.loads(Path(__file__).with_name("commands-0.1.0.json").read_text(encoding="utf-8"))


def by_position(parameters):
    return [*parameters, "*"][: [*parameters, "*"].index("*")]


@pytest.mark.parametrize("module", sorted({path.partition(":")[0] for path in NAMES}))
def test_every_released_name_takes_its_released_parameters(module):
    for path, released in NAMES.items():
        if not path.startswith(f"{module}:"):
            continue
        value = resolve(path)
        if released is None:  # A constant or a property.
            continue
        today = parameters_of(value)
        assert set(released) <= set(today), path
        positional = [parameter for parameter in by_position(released) if not parameter.startswith("**")]
        assert today[: len(positional)] == positional, path
        added = set(today) - set(released)
        assert all("=" in parameter or parameter.startswith("*") for parameter in added), path


def test_a_vector_keeps_the_fields_that_replace_takes():
    fields = {field.name for field in dataclasses.fields(resolve("langfir:SteeringVector"))}
    assert {parameter.partition("=")[0] for parameter in NAMES["langfir:SteeringVector"]} <= fields


@pytest.mark.parametrize("command", COMMANDS)
def test_every_released_flag_is_taken_as_it_was(command):
    today = flags_of(*command.split())
    for flag, (nargs, default, choices) in COMMANDS[command].items():
        assert (today[flag]["nargs"], today[flag]["default"]) == (nargs, default), flag
        assert not today[flag]["choices"] or set(choices) <= set(today[flag]["choices"]), flag
