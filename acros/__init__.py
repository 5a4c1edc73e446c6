"""ACROS: read and steer word senses in any Transformers decoder."""

from transformers import AutoConfig, AutoModelForCausalLM

from acros.cards import render_model_card
from acros.data import read_texts
from configuration_acros import AcrosConfig
from modeling_acros import AcrosForCausalLM, AcrosOutput

AutoConfig.register(AcrosConfig.model_type, AcrosConfig, exist_ok=True)
AutoModelForCausalLM.register(AcrosConfig, AcrosForCausalLM, exist_ok=True)
AcrosForCausalLM.render_card = render_model_card

__all__ = ["AcrosConfig", "AcrosForCausalLM", "AcrosOutput", "read_texts"]
