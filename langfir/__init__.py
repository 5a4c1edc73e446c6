"""LangFIR: keep a chat model in its user's language, or steer any model into a language from a few sentences of it."""

import acros  # noqa: F401  Only to register the ACROS model with Transformers.
from langfir.checking import check
from langfir.discovery import discover
from langfir.guard.language_guard import LanguageGuard, discover_guard
from langfir.methods import Setting, make_vector
from langfir.sae import load_sae
from langfir.sae.training import train_sae
from langfir.serving import export_lora, export_merged, export_ollama
from langfir.vector import Feature, SteeringVector
from langfir.vector.generation import Completion, complete, continue_texts, generate

__all__ = [
    "Completion",
    "Feature",
    "LanguageGuard",
    "Setting",
    "SteeringVector",
    "complete",
    "check",
    "continue_texts",
    "discover",
    "discover_guard",
    "export_lora",
    "export_merged",
    "export_ollama",
    "generate",
    "load_sae",
    "make_vector",
    "train_sae",
]
