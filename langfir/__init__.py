"""LangFIR: from about 100 sentences of one language to a vector that steers a model into it."""

from acros_common.aliases import keep_old_paths
from langfir.cli import PROGRAM
from langfir.old_paths import OLD_PATHS

keep_old_paths(__name__, OLD_PATHS)

if not PROGRAM.started_without_a_command():  # `langfir --help` does not wait for torch.
    import acros  # noqa: F401  Only to register the ACROS model with Transformers, as importing langfir always has.
    from langfir.checking import check
    from langfir.discovery import discover
    from langfir.methods import Setting, make_vector
    from langfir.sae import load_sae
    from langfir.sae.training import train_sae
    from langfir.serving import export_lora, export_merged
    from langfir.vector import Feature, SteeringVector
    from langfir.vector.completions import Completion, complete, continue_texts
    from langfir.vector.generation import generate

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
