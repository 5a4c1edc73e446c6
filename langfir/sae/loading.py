"""Load SAEs through sae-lens: one with `load_sae`, or one for each layer with `LayerSAEs`.

An SAE's layer is the block whose output it reads, and comes from the name of its hook.
"""

import os
import re
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, Union
from unittest.mock import patch

from safetensors import safe_open
from transformers import PreTrainedModel

from acros_common.extras import require
from acros_common.fingerprints import module_digest
from acros_common.hub import download_file, download_folder, hub_options, is_hub_id, not_cached, offline, repo_files
from langfir.activations.store import TARGET, ActivationStore
from langfir.sae.residual_sae import ResidualSAE

if TYPE_CHECKING:
    from sae_lens import SAE


#: A folder, a Hub repository or an sae-lens release; one of those with an SAE's id; or an SAE that is loaded already.
SAESource: TypeAlias = Union[str, os.PathLike[str], tuple[str | os.PathLike[str], str | None], ResidualSAE, "SAE"]

CONFIG_FILE = "cfg.json"
WEIGHTS_FILE = "sae_weights.safetensors"
SPARSIFY_WEIGHTS_FILE = "sae.safetensors"
LAYER_PLACEHOLDER = "{layer}"
# TransformerLens's "blocks.3.hook_resid_post", or a module's path, such as "model.layers.3.output".
RESIDUAL_HOOK = re.compile(r"(?:.*\.)?(?:blocks|layers|h)\.(?P<block>\d+)(?:\.hook_resid_(?P<side>pre|post)|\.output)?")


def load_sae(source: SAESource, sae_id: str | None = None, layer: int | None = None) -> ResidualSAE:
    """Return an SAE from a folder, a Hub repository, an sae-lens release, or an sae-lens object.

    A folder or repository may be in sae-lens's format, or in that of EleutherAI's sparsify.

    Args:
        source: where the SAE is, or the pair `(source, sae_id)`.
        sae_id: the id in a release, or the subfolder of a repository or folder. `{layer}` in it is filled with `layer`,
            or with the next block's number in a `hook_resid_pre` id.
        layer: the block whose output the SAE reads. One other than its hook name gives is an error.

    Example:
        >>> sae = load_sae("gemma-scope-2-1b-pt-res-all", "layer_{layer}_width_16k_l0_small", layer=17)
        >>> sae = load_sae("saes/layer_17")
    """
    if isinstance(source, tuple):
        source, sae_id = source
    sae = source if isinstance(source, ResidualSAE) else _load(source, sae_id, layer)
    if layer is not None and layer != sae.layer:
        is_template = LAYER_PLACEHOLDER in (sae_id or "")
        remedy = f"write its id without {LAYER_PLACEHOLDER}, and " if is_template else ""
        raise ValueError(f"layer={layer}, but the SAE {sae.name} reads layer {sae.layer}; {remedy}leave the layer out")
    return sae


def layer_of_hook(hook_name: str | None, fallback: int | None = None) -> int:
    """Return the block whose output an SAE at `hook_name` reads, or `fallback` if the SAE names no hook."""
    if not hook_name and fallback is not None:
        return fallback
    match = RESIDUAL_HOOK.fullmatch(hook_name or "")
    if match:
        layer = int(match["block"])
        if match["side"] == "pre":  # A block's input is the output of the one before it.
            layer -= 1
        if layer >= 0:
            return layer
    raise ValueError(f"the SAE reads {hook_name!r}, which is no block's output; use one on blocks.N.hook_resid_post")


def _load(source: "str | os.PathLike[str] | SAE", sae_id: str | None, layer: int | None) -> ResidualSAE:
    if sae_id and LAYER_PLACEHOLDER in sae_id:
        if layer is None:
            raise ValueError(f"the SAE id {sae_id} needs a layer; give one")
        block = layer + 1 if "resid_pre" in sae_id else layer  # The next block's input is this one's output.
        sae_id = sae_id.replace(LAYER_PLACEHOLDER, str(block))
    if isinstance(source, str | os.PathLike):
        module, name = _fetch(os.path.expanduser(source), sae_id)
    else:
        module = source
        name = type(source).__name__
    return ResidualSAE(module, name, layer_of_hook(module.cfg.metadata.hook_name, layer))


def _fetch(source: str, sae_id: str | None) -> tuple["SAE", str]:
    """Return the sae-lens object, and the name by which vectors and messages refer to it."""
    require("sae_lens", "sae")
    suffix = f"/{sae_id}" if sae_id else ""
    if Path(source).exists():
        folder = Path(source + suffix)
        name = Path(source).resolve().name + suffix
    elif sae_id:
        return _from_release(source, sae_id), source + suffix
    elif is_hub_id(source):
        folder = download_folder(source, [CONFIG_FILE, WEIGHTS_FILE])
        name = source
    else:
        raise FileNotFoundError(f"no such folder: {source}; for an sae-lens release, give the SAE's id too (--sae_id)")
    return _from_folder(folder, name), name


def _from_folder(folder: Path, name: str) -> "SAE":
    from sae_lens import SAE
    from sae_lens.loading.pretrained_sae_loaders import sparsify_disk_loader

    if not (folder / CONFIG_FILE).is_file():
        raise FileNotFoundError(
            f"{name} has no cfg.json; give an SAE saved by sae-lens or sparsify, or its subfolder (--sae_id)"
        )
    if (folder / WEIGHTS_FILE).is_file():
        return SAE.load_from_disk(folder)
    if not (folder / SPARSIFY_WEIGHTS_FILE).is_file():
        raise FileNotFoundError(
            f"{name} has neither {WEIGHTS_FILE} nor {SPARSIFY_WEIGHTS_FILE}; give an SAE saved by sae-lens or sparsify"
        )
    try:
        # Resolved, since the loader takes the layer from the folder's name. Left alone, it rounds to bfloat16.
        return SAE.load_from_disk(folder.resolve(), dtype="float32", converter=sparsify_disk_loader)
    except (KeyError, ValueError) as error:
        raise ValueError(
            f"cannot load sparsify's SAE {name} ({error}); give a TopK SAE, in a folder named for the block whose "
            "output it reads, such as layers.10"
        ) from error


def _from_release(release: str, sae_id: str) -> "SAE":
    """Load from an sae-lens release or a Hub repository's subfolder; while the Hub is down, from the cache."""
    from sae_lens import SAE
    from sae_lens.loading import pretrained_sae_loaders as loaders
    from sae_lens.loading.pretrained_saes_directory import get_pretrained_saes_directory

    listed = get_pretrained_saes_directory().get(release)
    repo = listed.repo_id if listed else release
    options = {}
    if not listed and is_hub_id(repo) and f"{sae_id}/{SPARSIFY_WEIGHTS_FILE}" in repo_files(repo):
        options["converter"] = loaders.sparsify_huggingface_loader

    is_down = bool(hub_options(repo))
    # For Gemma Scope 2, sae-lens asks the Hub for the shapes even of a file that is cached.
    shapes_from_cache = patch.object(loaders, "get_safetensors_tensor_shapes", _tensor_shapes)
    try:
        with offline() if is_down else nullcontext(), shapes_from_cache:
            return SAE.from_pretrained(release, sae_id, **options)
    except OSError as error:
        if is_down:
            raise not_cached(repo, f"its {sae_id}") from error
        raise


def _tensor_shapes(repo_id: str, filename: str) -> dict[str, list[int]]:
    with safe_open(download_file(repo_id, filename), "pt") as tensors:
        return {name: tensors.get_slice(name).get_shape() for name in tensors.keys()}  # noqa: SIM118


class LayerSAEs:
    """A model's SAEs by layer. False if there are none.

    Args:
        sources: whatever `load_sae` takes, a folder whose subfolders hold SAEs, or a list of either.
        sae_id: as for `load_sae`. With one source and `{layer}` in the id, each layer's SAE is loaded when first used.

    Example:
        >>> LayerSAEs("saes").layers
        [17, 21]
        >>> LayerSAEs("llama_scope_lxr_8x", "l{layer}r_8x").at(20, model)
    """

    def __init__(self, sources: SAESource | list[SAESource] | None = None, sae_id: str | None = None) -> None:
        self.template: tuple[SAESource, str] | None = None
        self.loaded: dict[int, ResidualSAE] = {}
        self.fingerprints: dict[int, str] = {}
        self.checked_models: dict[int, PreTrainedModel] = {}
        self.variances_explained: dict[int, float] = {}
        if sources is None:
            return
        if isinstance(sources, tuple):
            sources, sae_id = sources
        if not isinstance(sources, list):
            sources = [sources]
        if len(sources) == 1 and sae_id and LAYER_PLACEHOLDER in sae_id:
            self.template = (sources[0], sae_id)
        else:
            self.loaded = _load_all(sources, sae_id)

    def __bool__(self) -> bool:
        return bool(self.template or self.loaded)

    def __str__(self) -> str:
        if self.template:
            source, sae_id = self.template
            return f"{source}/{sae_id}"
        return ", ".join(sae.name for sae in self.loaded.values())

    @property
    def layers(self) -> list[int] | None:
        """The layers that have an SAE, in order, or None if every layer has one."""
        return None if self.template else sorted(self.loaded)

    def at(self, layer: int, model: PreTrainedModel) -> ResidualSAE:
        """Return the SAE that reads `layer`, after checking that it fits `model`."""
        if layer not in self.loaded:
            if not self.template:
                raise ValueError(f"no SAE reads layer {layer}; use one of {self.layers}, or train one for it")
            source, sae_id = self.template
            self.loaded[layer] = load_sae(source, sae_id, layer)
        sae = self.loaded[layer]
        if self.checked_models.get(layer) is not model:  # Once, so that a warning is not repeated.
            sae.check_fits(model)
            self.checked_models[layer] = model
        return sae

    def variance_explained(self, layer: int, activations: ActivationStore) -> float:
        """Return the share of the variance that the SAE of `layer` explains, and warn if it is low.

        It is measured once for each layer, on the target sentences of the first `activations` given.
        """
        if layer not in self.variances_explained:
            sae = self.at(layer, activations.model)
            self.variances_explained[layer] = sae.variance_explained(activations.at(TARGET, layer).tokens)
        return self.variances_explained[layer]

    def fingerprint(self, layer: int, model: PreTrainedModel) -> str:
        """Return a cache key that changes with the weights and the configuration of the SAE that reads `layer`."""
        if layer not in self.fingerprints:
            module = self.at(layer, model).module
            config = sorted(module.cfg.to_dict().items())
            self.fingerprints[layer] = f"{module_digest(module)} {config}"
        return self.fingerprints[layer]


def _load_all(sources: list[SAESource], sae_id: str | None) -> dict[int, ResidualSAE]:
    saes: list[ResidualSAE] = []
    for source in sources:
        folders = [] if sae_id else _sae_folders(source)
        saes += [load_sae(one, sae_id) for one in folders or [source]]
    by_layer = {sae.layer: sae for sae in saes}
    if len(by_layer) < len(saes):
        raise ValueError("two of the SAEs read the same layer; give one for each layer")
    return by_layer


def _sae_folders(source: SAESource) -> list[SAESource]:
    """Return those of a folder and its visible subfolders that hold an SAE."""
    if not isinstance(source, str | os.PathLike):
        return []
    folder = Path(source).expanduser()
    configs = [*folder.glob(CONFIG_FILE), *folder.glob(f"[!.]*/{CONFIG_FILE}")]
    return [*sorted(config.parent for config in configs)]
