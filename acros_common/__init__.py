"""What both ACROS and LangFIR use, and which is about neither. This file imports nothing, so `--help` stays quick."""

from pathlib import Path

if not Path(__path__[0], "model_cards", "__init__.py").exists():  # In a clone, that folder lies beside this one.
    __path__.append(str(Path(__path__[0]).parent))
