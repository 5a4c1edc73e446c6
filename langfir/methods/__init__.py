"""From activations to a vector: LangFIR's equations and the baselines, behind one table."""

from langfir.methods.making import make_vector, vector_from
from langfir.methods.table import METHODS, OVERWRITING, UNSTEERED, WITH_SAE, Setting

__all__ = ["METHODS", "OVERWRITING", "UNSTEERED", "WITH_SAE", "Setting", "make_vector", "vector_from"]
