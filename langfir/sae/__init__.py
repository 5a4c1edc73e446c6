"""Sparse autoencoders: load one, or train a small one."""

from langfir.sae.loading import LayerSAEs, ResidualSAE, load_sae

__all__ = ["LayerSAEs", "ResidualSAE", "load_sae"]
