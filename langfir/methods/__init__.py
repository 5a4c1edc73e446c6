"""From activations to a vector: LangFIR's equations, and the baselines."""

from langfir.methods.table import METHODS, Setting, make_vector

__all__ = ["METHODS", "Setting", "make_vector"]
