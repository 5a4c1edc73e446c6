"""The paper's three models, with their SAEs (Table 2) and the scales that it searched (Table 3)."""

from collections.abc import Sequence
from typing import NamedTuple


class ModelPreset(NamedTuple):
    """A model's Hub id, its sae-lens release, the id of each layer's SAE in that, and the vector lengths to try."""

    model: str
    sae: str
    sae_id: str
    absolute_scales: Sequence[float]


GEMMA_SAE_ID = "layer_{layer}_width_16k_l0_small"
GEMMA_SCALES = (0.1, 1, 10, 100, 1000, 10_000, 100_000)

PRESETS = {
    "gemma-3-1b": ModelPreset(
        model="google/gemma-3-1b-pt",
        sae="gemma-scope-2-1b-pt-res-all",
        sae_id=GEMMA_SAE_ID,
        absolute_scales=GEMMA_SCALES,
    ),
    "gemma-3-4b": ModelPreset(
        model="google/gemma-3-4b-pt",
        sae="gemma-scope-2-4b-pt-res-all",
        sae_id=GEMMA_SAE_ID,
        absolute_scales=GEMMA_SCALES,
    ),
    "llama-3.1-8b": ModelPreset(
        model="meta-llama/Llama-3.1-8B",
        sae="llama_scope_lxr_8x",
        sae_id="l{layer}r_8x",
        absolute_scales=(0.1, 0.5, 1, 2.5, 5, 10),
    ),
}
