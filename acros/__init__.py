"""ACROS: read and steer word senses in any Transformers decoder."""

from transformers import AutoConfig, AutoModelForCausalLM

from acros.cards import render_model_card
from acros.data import read_parallel, read_texts
from acros.senses import compare_senses, inspect_senses
from acros.steering import SenseEdit, choose_edit
from acros.wsd import disambiguate
from configuration_acros import AcrosConfig
from modeling_acros import AcrosForCausalLM, AcrosOutput

AutoConfig.register(AcrosConfig.model_type, AcrosConfig, exist_ok=True)
AutoModelForCausalLM.register(AcrosConfig, AcrosForCausalLM, exist_ok=True)
AcrosForCausalLM.render_card = render_model_card

__all__ = [
    "AcrosConfig",
    "AcrosForCausalLM",
    "AcrosOutput",
    "SenseEdit",
    "choose_edit",
    "compare_senses",
    "disambiguate",
    "inspect_senses",
    "read_parallel",
    "read_texts",
]
