"""LangFIR: from about 100 sentences of one language to a vector that steers a model into it."""

import acros  # noqa: F401  Only to register the ACROS model with Transformers.
from langfir.checking import check
from langfir.discovery import discover
from langfir.methods import Setting, make_vector
from langfir.sae import load_sae
from langfir.sae.training import train_sae
from langfir.serving import export_lora, export_merged
from langfir.vector import Feature, SteeringVector
from langfir.vector.generation import Completion, complete, continue_texts, generate

__all__ = [
    "Completion",
    "Feature",
    "Setting",
    "SteeringVector",
    "complete",
    "check",
    "continue_texts",
    "discover",
    "export_lora",
    "export_merged",
    "generate",
    "load_sae",
    "make_vector",
    "train_sae",
]
