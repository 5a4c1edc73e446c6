"""Sparse autoencoders (SAEs): load one, load one for each layer, or train a small one."""

from langfir.sae.layer_saes import LayerSAEs
from langfir.sae.loading import SAESource, layer_of_hook, load_sae
from langfir.sae.residual_sae import ResidualSAE

__all__ = ["LayerSAEs", "ResidualSAE", "SAESource", "layer_of_hook", "load_sae"]
