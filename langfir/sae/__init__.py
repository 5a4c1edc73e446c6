"""Sparse autoencoders (SAEs): load one, load one for each layer, or train a small one."""

from langfir.sae.loading import LayerSAEs, SAESource, load_sae
from langfir.sae.residual_sae import ResidualSAE

__all__ = ["LayerSAEs", "ResidualSAE", "SAESource", "load_sae"]
