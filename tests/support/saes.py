import sae_lens
import torch


def axis_sae(width=32, hook="blocks.1.hook_resid_post", **metadata):
    """Feature i is the positive part of axis i. Its decoder's bias must not reach any direction."""
    metadata = sae_lens.saes.sae.SAEMetadata(hook_name=hook, **metadata)
    sae = sae_lens.StandardSAE(sae_lens.StandardSAEConfig(width, width, apply_b_dec_to_input=False, metadata=metadata))
    sae.W_enc.data, sae.W_dec.data, sae.b_dec.data = torch.eye(width), torch.eye(width), torch.full((width,), 9.0)
    return sae
