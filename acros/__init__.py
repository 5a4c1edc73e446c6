"""ACROS: read and steer word senses in any Transformers decoder."""

from pathlib import Path

from transformers import AutoConfig, AutoModelForCausalLM

from acros.edits.choosing import choose_edit
from acros.edits.generation import generate
from acros.edits.reading import read_as
from acros.edits.sense_edit import SenseEdit
from acros.edits.word_edit import WordEdit
from acros.loading import load_model
from acros.meanings import find_meanings
from acros.senses import compare_senses, inspect_senses, read_senses
from acros.senses.dictionary import build_dictionary
from acros.wsd import count_senses, disambiguate, read_conllu, tag_senses
from acros_common.data import read_parallel, read_texts
from configuration_acros import AcrosConfig
from modeling_acros import AcrosForCausalLM, AcrosOutput

if not Path(__path__[0], "trainer", "__init__.py").exists():  # In a clone, that folder lies beside this one.
    __path__.append(str(Path(__path__[0]).parent))

AutoConfig.register(AcrosConfig.model_type, AcrosConfig, exist_ok=True)
AutoModelForCausalLM.register(AcrosConfig, AcrosForCausalLM, exist_ok=True)

__all__ = [
    "AcrosConfig",
    "AcrosForCausalLM",
    "AcrosOutput",
    "SenseEdit",
    "WordEdit",
    "build_dictionary",
    "choose_edit",
    "compare_senses",
    "count_senses",
    "disambiguate",
    "find_meanings",
    "generate",
    "inspect_senses",
    "load_model",
    "read_as",
    "read_conllu",
    "read_parallel",
    "read_senses",
    "read_texts",
    "tag_senses",
]
