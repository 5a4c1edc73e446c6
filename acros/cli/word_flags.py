"""Flags of the commands that look at one word."""

import argparse

from acros_common.cli.options import add_device_flags


def add_word_flags(parser: argparse.ArgumentParser, occurrence: int = 0) -> None:
    """Add the model, the word, `--occurrence` with the default `occurrence`, and the device flags."""
    parser.add_argument("model", help="A model's folder or Hub id.")
    parser.add_argument("word", help="The word, as it is written in the text.")
    parser.add_argument("--occurrence", type=int, default=occurrence, help="If it repeats: from 0, or -1 for the last.")
    add_device_flags(parser)
