"""Find a decoder's layers, read their residual stream, and keep what was read."""

from langfir.activations.residuals import Residuals, evaluating, read_residuals
from langfir.activations.tokens import ordinary_tokens, random_sequences, tokenize

__all__ = ["Residuals", "evaluating", "ordinary_tokens", "random_sequences", "read_residuals", "tokenize"]
