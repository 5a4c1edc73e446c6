"""What LangFIR needs of an sae-lens SAE that reads the residual stream.

Shapes: N residuals, D width, F features, n chosen features.
"""

import re
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import PreTrainedModel

from langfir.activations.layers import find_block, name_of, width_of

if TYPE_CHECKING:
    from sae_lens import SAE

LEAST_VARIANCE_EXPLAINED = 0.3
VARIANCE_SAMPLE_SIZE = 2048  # tokens


@dataclass(frozen=True)
class ResidualSAE:
    """An sae-lens SAE on the residual stream. Its results are float32 and on the CPU, wherever its weights are.

    Attributes:
        module: the sae-lens object.
        name: the folder, repository or release that it came from.
        layer: the block whose output it reads.
    """

    module: "SAE"
    name: str
    layer: int

    @torch.no_grad()
    def encode(self, residuals: Tensor) -> Tensor:
        """Return the feature activations (N,F) of `residuals` (N,D)."""
        return self.module.encode(self._as_inputs(residuals)).float().cpu()

    def directions(self, features: list[int]) -> Tensor:
        """Return the decoder's rows for `features`, (n,D), as `decode` weighs them, but without its bias."""
        rows = self.module.W_dec.detach()[features].float().cpu()
        if getattr(self.module.cfg, "rescale_acts_by_decoder_norm", False):
            return F.normalize(rows, dim=-1)
        return rows

    def readers(self, features: list[int]) -> Tensor:
        """Return the encoder's weights for `features`, (n,D), with any centring of its input folded in."""
        weights = self.module.W_enc.detach().T[features]
        return self._as_inputs(weights).float().cpu()

    def check_fits(self, model: PreTrainedModel) -> None:
        """Raise a ValueError unless `model` has the SAE's width, and the layer that it reads.

        An SAE that names another model only warns: it may suit a fine-tune of that model, or a renamed copy.
        """
        if self.module.cfg.d_in != width_of(model):
            raise ValueError(
                f"the SAE {self.name} has width {self.module.cfg.d_in}, but this model's residual stream has "
                f"{width_of(model)}; use an SAE of this model, train one with `langfir train-sae`, or use none"
            )
        find_block(model, self.layer)
        trained_on = self.module.cfg.metadata.model_name
        model_name = name_of(model)
        if trained_on and model_name and not _name_one_model(trained_on, model_name):
            warnings.warn(
                f"the SAE {self.name} was trained on {trained_on}, but this model is {model_name}; unless one is a "
                "copy or a fine-tune of the other, use an SAE of this model, or train one with `langfir train-sae`",
                stacklevel=3,
            )

    @torch.no_grad()
    def variance_explained(self, tokens: Tensor) -> float:
        """Return the share of the variance of the residuals `tokens` (N,D) that the SAE reconstructs.

        Warns if it is so low that the features cannot be trusted.
        """
        stride = max(1, len(tokens) // VARIANCE_SAMPLE_SIZE)
        inputs = self._as_inputs(tokens[::stride])
        error = (self.module(inputs) - inputs).float().square().sum()
        variance = (inputs - inputs.mean(0)).float().square().sum()
        explained = 1 - (error / variance).item()
        if not explained >= LEAST_VARIANCE_EXPLAINED:  # NaN warns too.
            warnings.warn(
                f"the SAE {self.name} explains {explained:.0%} of the variance of these activations; check that it "
                "was trained on this model, and on text in this language",
                stacklevel=3,
            )
        return explained

    def _as_inputs(self, residuals: Tensor) -> Tensor:
        # TransformerLens can centre the residual stream, and an SAE trained that way expects it.
        model_options = self.module.cfg.metadata.model_from_pretrained_kwargs or {}
        if model_options.get("center_writing_weights"):
            residuals = residuals - residuals.mean(-1, keepdim=True)
        return residuals.to(self.module.W_dec)


def _name_one_model(first: str, second: str) -> bool:
    """Return whether two names may be one model's, as TransformerLens's gpt2-small and openai-community/gpt2 are."""
    shorter, longer = sorted((_bare_name(first), _bare_name(second)), key=len)
    return shorter in longer


def _bare_name(name: str) -> str:
    without_owner = name.rstrip("/").rpartition("/")[2]
    return re.sub(r"[\W_]", "", without_owner.lower())
