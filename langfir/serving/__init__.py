"""A guard or a vector without hooks, for stock serving engines: as a LoRA adapter, or merged into the weights."""

from langfir.serving.exporting import export_lora, export_merged, export_ollama
from langfir.serving.fidelity import Fidelity

__all__ = ["Fidelity", "export_lora", "export_merged", "export_ollama"]
