"""LangFIR: from about 100 sentences of one language to a vector that steers a model into it."""

from langfir.discovery import discover
from langfir.generation import continue_texts, generate
from langfir.methods import Setting, make_vector
from langfir.sae import load_sae
from langfir.sae_training import train_sae
from langfir.vector import Feature, SteeringVector

__all__ = [
    "Feature",
    "Setting",
    "SteeringVector",
    "continue_texts",
    "discover",
    "generate",
    "load_sae",
    "make_vector",
    "train_sae",
]
