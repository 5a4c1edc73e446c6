"""A vector without hooks, for stock serving engines: as a LoRA adapter, or merged into the weights."""

from langfir.serving.exporting import export_lora, export_merged
from langfir.serving.transcripts import Fidelity

__all__ = ["Fidelity", "export_lora", "export_merged"]
