"""Load a backbone, name it in a checkpoint that leaves it out, and check that the one found there is the same.

This file travels with every checkpoint, so it needs only torch and what comes with Transformers.
"""

import copy
import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedConfig, PreTrainedModel
from transformers.quantizers import AutoQuantizationConfig
from transformers.utils import cached_file

try:  # In a checkpoint the files form a package; installed, they are top-level modules.
    from .backbone_acros import auto_class_of
    from .hub_acros import access_options, with_cache_fallback
except ImportError:
    from backbone_acros import auto_class_of
    from hub_acros import access_options, with_cache_fallback

REFERENCE_FILE = "backbone.json"
SUMMING_ERROR = 1e-5  # of a weight's norm: what another device or thread count may change a checksum by


def load_decoder(name: str, **options: Any) -> PreTrainedModel:
    """Return `AutoModelForCausalLM.from_pretrained(name, **options)`, or a decoder that also reads images."""
    try:
        return AutoModelForCausalLM.from_pretrained(name, **options)
    except ValueError as error:
        if not str(error).startswith("Unrecognized configuration class"):
            raise
    where = {key: options[key] for key in ("revision", "subfolder", "trust_remote_code") if key in options}
    config = options.get("config") or AutoConfig.from_pretrained(name, **where, **access_options(options))
    auto_class = auto_class_of(config)
    if auto_class is None:
        raise ValueError(f"{name} is of the type {config.model_type}, which is no decoder; use a causal language model")
    return auto_class.from_pretrained(name, **options)


class Checksum(NamedTuple):
    """Of one weight. Unlike a hash, it moves only a little when the weight is rounded to 16 bits."""

    projection: float
    norm: float
    dtype: str


@dataclass(frozen=True)
class BackboneLocation:
    """Where a backbone was loaded from: a Hub id with its commit, or a folder's absolute path."""

    name: str
    revision: str | None = None
    subfolder: str = ""

    @classmethod
    def of(cls, name: str, options: Mapping[str, Any]) -> "BackboneLocation":
        """Return the location of the model that `from_pretrained(name, **options)` loads, fixed for good."""
        subfolder = options.get("subfolder") or ""
        if Path(name).is_dir():
            return cls(str(Path(name).resolve()), None, subfolder)
        options = with_cache_fallback(name, options)
        where = {"revision": options.get("revision"), "subfolder": subfolder}
        config_file = Path(cached_file(name, "config.json", **where, **access_options(options)))
        commit = config_file.parents[len(Path(subfolder).parts)].name  # The cache keeps a folder for each commit.
        return cls(name, commit, subfolder)

    def check_is_not(self, folder: str | Path) -> None:
        """Raise a ValueError if a checkpoint in `folder` would replace the backbone that it names."""
        if Path(folder).resolve() == Path(self.name, self.subfolder):
            raise ValueError(f"{folder} holds the backbone, which the pathway would replace; give another folder")

    def load(self, **options: Any) -> PreTrainedModel:
        """Return the decoder that is there now. `options` are those of `from_pretrained`."""
        if Path(self.name).is_absolute() and not Path(self.name).is_dir():
            raise FileNotFoundError(f"the backbone is no longer in {self.name}; pass backbone= with its new place")
        options = with_cache_fallback(self.name, options)
        where = {"revision": self.revision, "subfolder": self.subfolder}
        return load_decoder(self.name, trust_remote_code=False, **where, **options)


@dataclass(frozen=True)
class BackboneReference:
    """What `backbone.json` holds: a location, and the `checksums` of the weights there, by their names."""

    location: BackboneLocation
    checksums: dict[str, Checksum]
    is_stored_quantized: bool

    @classmethod
    def to(cls, location: BackboneLocation, **options: Any) -> "BackboneReference":
        """Return the reference to the weights at `location`, which are read for it."""
        stored = location.load(dtype="auto", **options)
        checksums = {name: _checksum(weight) for name, weight in _plain_weights(stored)}
        return cls(location, checksums, is_quantized(stored))

    def write(self, path: Path) -> None:
        """Write the reference as JSON."""
        path.write_text(json.dumps(asdict(self)), encoding="utf-8")

    @classmethod
    def read(cls, path: str) -> "BackboneReference":
        """Return the reference that `write` wrote."""
        try:
            fields = json.loads(Path(path).read_bytes())
            checksums = {name: Checksum(*numbers) for name, numbers in fields["checksums"].items()}
            return cls(BackboneLocation(**fields["location"]), checksums, fields["is_stored_quantized"])
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is damaged ({error}); get a whole copy of the checkpoint") from error

    def load(self, config: PreTrainedConfig, **options: Any) -> PreTrainedModel:
        """Return the backbone, set up and quantized as `config` says. One whose weights have changed is refused."""
        config = copy.deepcopy(config)
        if getattr(config, "quantization_config", None) and not self.is_stored_quantized:
            # Left in the configuration, it would say that the files are quantized already.
            options.setdefault("quantization_config", AutoQuantizationConfig.from_dict(config.quantization_config))
            del config.quantization_config
        backbone, info = self.location.load(config=config, output_loading_info=True, **options)
        difference = next(iter(info["missing_keys"]), None) or self.first_difference(backbone)
        if difference:
            raise ValueError(
                f"{self.location.name} is not the backbone that this pathway was saved with: {difference} differs; "
                "pass backbone= with the place of the original"
            )
        return backbone

    def check_untrained(self, backbone: PreTrainedModel) -> None:
        """Raise a ValueError unless loading the reference would give `backbone` back."""
        added = (name for name, _ in _plain_weights(backbone) if name not in self.checksums)
        difference = self.first_difference(backbone) or (None if is_quantized(backbone) else next(added, None))
        if difference:
            raise ValueError(
                f"the backbone has been trained or changed: {difference} is not as in {self.location.name}, so a "
                "checkpoint without it would lose that; save with save_backbone=True"
            )

    def first_difference(self, backbone: PreTrainedModel) -> str | None:
        """Return the name of a weight that is not the one referred to. Quantized and offloaded ones are not read."""
        for name, weight in _plain_weights(backbone):
            stored = self.checksums.get(name)
            if stored is None:  # Transformers renames some weights between its releases.
                continue
            present = _checksum(weight)
            rounding = 0.0 if present.dtype == stored.dtype else torch.finfo(weight.dtype).eps
            tolerance = stored.norm * (rounding + SUMMING_ERROR)
            if not max(abs(present.projection - stored.projection), abs(present.norm - stored.norm)) <= tolerance:
                return name
        return None


def is_quantized(backbone: PreTrainedModel) -> bool:
    """Return whether some of the backbone's layers are quantized."""
    return getattr(backbone.config, "quantization_config", None) is not None


def _plain_weights(backbone: PreTrainedModel) -> Iterator[tuple[str, Tensor]]:
    for name, weight in backbone.named_parameters():
        is_plain = type(weight) is nn.Parameter and weight.is_floating_point() and weight.itemsize > 1
        if is_plain and not weight.is_meta:
            yield name, weight


@torch.no_grad()
def _checksum(weight: Tensor) -> Checksum:
    rows = torch.atleast_2d(weight).flatten(0, -2).float()
    height, width = (torch.arange(1, size + 1, dtype=torch.float64).sin() for size in rows.shape)
    with torch.autocast(rows.device.type, enabled=False):
        projection = height @ (rows @ width.to(rows)).cpu().double()
    return Checksum(projection.item(), rows.norm(dim=1).cpu().double().norm().item(), str(weight.dtype))
