"""Load, save and push an ACROS model, with its tokenizer and model card.

This file travels with every checkpoint, so it needs only torch and what comes with Transformers.
"""

import copy
import importlib.util
import json
import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from huggingface_hub import CommitInfo, ModelCard
from safetensors.torch import load_file
from torch import Tensor
from transformers import (
    GenerationConfig,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.utils import cached_file

try:  # In a checkpoint the files form a package; installed, they are top-level modules.
    from .hub_acros import Repository, access_options, has_vocabulary, load_tokenizer, push, with_cache_fallback
    from .origin_acros import REFERENCE_FILE, BackboneLocation, BackboneReference, load_decoder
    from .storage_acros import CARD, CARD_MARK, Kind, files_under, writing_folder
except ImportError:
    from hub_acros import Repository, access_options, has_vocabulary, load_tokenizer, push, with_cache_fallback
    from origin_acros import REFERENCE_FILE, BackboneLocation, BackboneReference, load_decoder
    from storage_acros import CARD, CARD_MARK, Kind, files_under, writing_folder

PATHWAY_ALONE = "holds the pathway alone"  # The card of a checkpoint without its backbone says so.
WEIGHT_FILES = ("model.safetensors", "model-*-of-*.safetensors", "model.safetensors.index.json")
MODEL_FILES = ("config.json", REFERENCE_FILE, *WEIGHT_FILES)
PEFT_FILES = ("adapter_config.json", "adapter_model.safetensors")
CODE_FILES = tuple(
    f"{name}_acros.py"
    for name in ("modeling", "configuration", "backbone", "cache", "reader", "origin", "saving", "storage", "hub")
)
HUB_OPTIONS = ("revision", "token", "cache_dir", "local_files_only", "subfolder")
# Keywords of `from_pretrained` that are about the checkpoint, and not about a backbone that it names.
CHECKPOINT_OPTIONS = ("revision", "subfolder", "code_revision", "trust_remote_code", "name_or_path", "adapter_kwargs")
PATHWAY_PREFIX = "pathway."
ONE_FILE = "1000GB"  # as a shard size

ModelSource = str | os.PathLike[str]  # A Hub id or a folder.
LoadingOptions = Mapping[str, object]  # Keywords of `from_pretrained`.


def is_acros_config(path: Path) -> bool:
    """Return whether a JSON file is the configuration of an ACROS model."""
    return json.loads(path.read_bytes())["model_type"] == "acros"


CHECKPOINT = Kind(
    "part of an ACROS checkpoint",
    lambda config: is_acros_config(config) and not config.with_name(PEFT_FILES[0]).exists(),
    marks=("config.json",),
    parts=(*MODEL_FILES, *PEFT_FILES),
    card_sign=" senses a token",
    remedy="give another folder or repository",
)


class AcrosPreTrainedModel(PreTrainedModel):
    """What `AcrosForCausalLM` adds to Transformers' loading and saving.

    Attributes:
        tokenizer: the backbone's tokenizer, where it has one. It is saved with the model.
        card: the text of the model card that the checkpoint came with. While it is None, saving writes a new one.
        backbone_location: where the backbone was loaded from, if not from a whole checkpoint.
    """

    def __init__(self, config: PreTrainedConfig, backbone: PreTrainedModel | None = None) -> None:
        """A subclass builds its backbone from `config`, unless it is given one."""
        super().__init__(config)
        self.tokenizer: PreTrainedTokenizerBase | None = None
        self.card: str | None = None
        self.backbone_location: BackboneLocation | None = None
        self._reference: BackboneReference | None = None

    @classmethod
    def from_pretrained(
        cls, pretrained_model_name_or_path: ModelSource, *args: object, **kwargs: Any
    ) -> PreTrainedModel | tuple[PreTrainedModel, dict[str, object]]:
        """Return a checkpoint's model, with its backbone frozen and its tokenizer in `tokenizer`.

        The arguments are Transformers'. Weights missing from the checkpoint are an error, never drawn at random.
        For a checkpoint that only names its backbone, `backbone=` is that model's folder or Hub id, if it has moved.
        """
        source = pretrained_model_name_or_path and os.path.expanduser(pretrained_model_name_or_path)
        kwargs = with_cache_fallback(os.fspath(source or ""), kwargs)
        wants_info = kwargs.pop("output_loading_info", False)
        if source and cls.config_class.get_config_dict(source, **_hub_options_in(kwargs))[0].get("names_backbone"):
            model, info = cls._load_beside_backbone(source, dict(kwargs))
        else:
            model, info = super().from_pretrained(source, *args, output_loading_info=True, **kwargs)
        missing = sorted(info["missing_keys"])
        if missing:
            raise ValueError(
                f"{source} lacks {len(missing)} of the model's weights, such as {missing[0]}; get a whole copy"
            )
        model.settle_backbone()
        model.card = read_card(source, kwargs)
        model.tokenizer = _read_tokenizer(source, model.config.text_config, kwargs)
        return (model, info) if wants_info else model

    @classmethod
    def _load_beside_backbone(
        cls, source: ModelSource, options: dict[str, Any]
    ) -> tuple[PreTrainedModel, dict[str, Any]]:
        hub_options = _hub_options_in(options)
        reference = BackboneReference.read(cached_file(source, REFERENCE_FILE, **hub_options))
        moved_to = options.pop("backbone", None)
        if moved_to is not None:
            location = BackboneLocation.of(os.path.expanduser(moved_to), access_options(options))
            reference = replace(reference, location=location)
        adapter = (options.get("adapter_kwargs") or {}).get("_adapter_model_path")
        config, backbone_options = cls._config_and_backbone_options(source, options)

        model = cls(config, reference.load(config.text_config, **backbone_options))
        stored = load_file(cached_file(source, WEIGHT_FILES[0], **hub_options))
        weights = {name.removeprefix(PATHWAY_PREFIX): weight for name, weight in stored.items()}
        keys = model.pathway.load_state_dict(weights, strict=False)
        model.generation_config = model.backbone.generation_config
        if _find_file(source, "generation_config.json", options):
            model.generation_config = GenerationConfig.from_pretrained(source, **hub_options)
        model.name_or_path = model.config.name_or_path = os.fspath(source)
        model.backbone_location = reference.location
        model._reference = reference
        if adapter:
            model.load_adapter(adapter)
        return model.eval(), {"missing_keys": set(keys.missing_keys), "unexpected_keys": set(keys.unexpected_keys)}

    @classmethod
    def _config_and_backbone_options(
        cls, source: ModelSource, options: dict[str, Any]
    ) -> tuple[PreTrainedConfig, dict[str, Any]]:
        dtype = options.pop("dtype", None) or options.pop("torch_dtype", None)
        config = options.pop("config", None)
        if config is None:
            access = access_options(options)
            config, options = cls.config_class.from_pretrained(source, return_unused_kwargs=True, **options)
            options |= access
        config = copy.deepcopy(config)
        config.names_backbone = False  # The loaded model is whole.

        options = {name: value for name, value in options.items() if name not in CHECKPOINT_OPTIONS and name[0] != "_"}
        options["dtype"] = config.dtype if dtype in (None, "auto") else dtype
        if isinstance(options.get("device_map"), dict):  # The pathway goes where the head is.
            places = options["device_map"].items()
            options["device_map"] = {
                _in_backbone(name): place for name, place in places if not name.startswith("pathway")
            }
        return config, options

    def save_pretrained(
        self,
        save_directory: str | os.PathLike[str],
        is_main_process: bool = True,
        state_dict: dict[str, Tensor] | None = None,
        push_to_hub: bool = False,
        *args: object,
        save_backbone: bool | None = None,
        **kwargs: Any,
    ) -> None:
        """Write the model with its code, tokenizer and card. A failed save changes nothing.

        With `save_backbone=False`, write the pathway alone, and name the backbone and its revision. That is refused if
        the backbone has been trained. By default it is saved. The other arguments are Transformers'.
        """
        folder = Path(save_directory).expanduser()
        repository = Repository(
            kwargs.pop("repo_id", folder.resolve().name),
            **{name: kwargs.pop(name) for name in ("private", "token", "revision", "create_pr") if name in kwargs},
        )
        message = kwargs.pop("commit_message", None) or "Upload an ACROS model"
        if not is_main_process:
            super().save_pretrained(folder, False, state_dict, False, *args, **kwargs)
            return
        if save_backbone is False:
            self._named_backbone().location.check_is_not(folder)
        kind = self._kind(kwargs.get("variant"))
        with writing_folder(folder, kind) as scratch:
            self._write(scratch, folder, save_backbone, state_dict, *args, **kwargs)
            written = list(files_under(scratch))
        if push_to_hub:  # Only now, so that the folder is whole before the network is touched.
            names = [*written, *tokenizer_files(folder, self.config)]
            files = {name: folder / name for name in names if name != CARD or kind.has_card(folder)}
            warn_of_local_backbone(folder)
            push(repository, kind, files, message, retry=f"push again. The model is saved in {folder}")

    def push_to_hub(
        self,
        repo_id: str,
        save_backbone: bool | None = None,
        *,
        commit_message: str | None = None,
        commit_description: str | None = None,
        max_shard_size: int | str | None = None,
        tags: list[str] | None = None,
        **repository: Any,
    ) -> CommitInfo:
        """Upload what `save_pretrained` writes, and return the commit. The other keywords are Transformers'."""
        destination = Repository(repo_id, **repository)
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            self._write(folder, folder, save_backbone, max_shard_size=max_shard_size or "50GB")
            if (added_tags := [*(self.model_tags or ()), *(tags or ())]) and (folder / CARD).exists():
                card = ModelCard.load(folder / CARD)
                card.data.tags = list(dict.fromkeys([*(card.data.tags or ()), *added_tags]))
                card.save(folder / CARD)
            warn_of_local_backbone(folder)
            message = commit_message or "Upload an ACROS model"
            return push(destination, self._kind(), files_under(folder), message, description=commit_description)

    def _kind(self, variant: str | None = None) -> Kind:
        if self._hf_peft_config_loaded:  # Transformers then saves the adapter alone.
            return replace(
                CHECKPOINT,
                name=f"part of an adapter of {self.name_or_path or 'this model'}",
                recognise=lambda config: config.with_name(CODE_FILES[0]).exists(),
                marks=PEFT_FILES[:1],
                parts=PEFT_FILES,
            )
        return replace(CHECKPOINT, parts=()) if variant else CHECKPOINT

    def _write(
        self,
        scratch: Path,
        destination: Path,
        save_backbone: bool | None,
        state_dict: dict[str, Tensor] | None = None,
        *args: object,
        **kwargs: Any,
    ) -> None:
        """Write the checkpoint to `scratch`, but no tokenizer in place of one in `destination` that has its tokens."""
        with self._leaving_out_backbone(save_backbone is False):
            if self.config.names_backbone:
                kwargs["max_shard_size"] = ONE_FILE
                self._named_backbone().write(scratch / REFERENCE_FILE)
            super().save_pretrained(scratch, True, self._saved(state_dict), False, *args, **kwargs)
            if self.tokenizer is not None and len(self.tokenizer) > self._tokens_saved_in(destination):
                self.tokenizer.save_pretrained(scratch)
            if card := self._current_card():
                (scratch / CARD).write_text(card, encoding="utf-8")

    def backbone_reference(self) -> BackboneReference:
        """Return what names the backbone in a checkpoint without it. Raise a ValueError if nothing can."""
        reference = self._named_backbone()
        reference.check_untrained(self.backbone)
        return reference

    def _named_backbone(self) -> BackboneReference:
        if self._reference is None:
            self._reference = BackboneReference.to(self.backbone_location or self._location_of_base_model())
        return self._reference

    def _location_of_base_model(self) -> BackboneLocation:
        """A whole checkpoint knows only its backbone's Hub id, or the name of its folder."""
        name = self.config.base_model
        if not name or not _find_file(name, "config.json", with_cache_fallback(name, {})):
            raise ValueError(
                f"cannot find the backbone, {name or 'which was built in memory'}, to name it; save with "
                "save_backbone=True, or wrap a decoder that was loaded from a folder or the Hub"
            )
        return BackboneLocation.of(name, {})

    @contextmanager
    def _leaving_out_backbone(self, is_wanted: bool) -> Iterator[None]:
        """Transformers saves from `self.config`."""
        if not is_wanted:
            yield
            return
        self.backbone_reference()
        self.config.names_backbone = True
        try:
            yield
        finally:
            self.config.names_backbone = False

    def _saved(self, state_dict: dict[str, Tensor] | None) -> dict[str, Tensor] | None:
        """Return a new dictionary, since Transformers empties the one that it is given; or None for all weights."""
        if not self.config.names_backbone:
            return state_dict and dict(state_dict)
        weights = state_dict or self.pathway.state_dict(prefix=PATHWAY_PREFIX)
        return {name: weight for name, weight in weights.items() if name.startswith(PATHWAY_PREFIX)}

    def _current_card(self) -> str | None:
        card = self.card
        says_otherwise = card and CARD_MARK in card and (PATHWAY_ALONE in card) != self.config.names_backbone
        return card if card and not says_otherwise else render_card(self.config) or card

    def _tokens_saved_in(self, folder: Path) -> int:
        if not (folder / "tokenizer_config.json").exists():
            return 0
        return len(_read_tokenizer(folder, self.config.text_config, {}) or ())


def render_card(config: PreTrainedConfig) -> str | None:
    """Return a new model card, or None in a checkpoint's copy of this file: the templates do not travel with it."""
    if __package__ or importlib.util.find_spec("acros") is None:
        return None
    # By name, since Transformers demands every package that a checkpoint's code has an import statement for.
    return importlib.import_module("acros.card").render_model_card(config)


def _in_backbone(module_name: str) -> str:
    return module_name.removeprefix("backbone").removeprefix(".")


def warn_of_local_backbone(folder: Path) -> None:
    """Warn if the checkpoint in `folder`, which is about to be pushed, names a backbone that others cannot fetch."""
    if (folder / REFERENCE_FILE).exists():
        location = BackboneReference.read(str(folder / REFERENCE_FILE)).location
        if location.revision is None:
            message = f"the pushed pathway names the local folder {Path(location.name).name}, which others lack"
            warnings.warn(f"{message}; they must pass backbone= with a copy of it", stacklevel=3)


def load_backbone(backbone: ModelSource | PreTrainedModel, options: LoadingOptions) -> PreTrainedModel:
    """Return the decoder at a Hub id or in a folder, by default in float32. A loaded one is returned as it is."""
    if isinstance(backbone, str | os.PathLike):
        name = os.path.expanduser(backbone)
        keywords = with_cache_fallback(name, options)
        defaults = {"dtype": keywords.pop("torch_dtype", torch.float32), "trust_remote_code": False}
        return load_decoder(name, **(defaults | keywords))
    if options:
        raise TypeError(f"{', '.join(options)}: the backbone is loaded already, so loading options do not apply")
    return backbone


class BackboneOrigin(NamedTuple):
    """What the folder or repository of a backbone says about it. A backbone built in memory has none of these."""

    name: str | None  # Its Hub id, or its folder's name without the rest of the path, which may be private.
    license: str | None
    tokenizer: PreTrainedTokenizerBase | None
    location: BackboneLocation | None


def origin_of(backbone: PreTrainedModel, options: LoadingOptions) -> BackboneOrigin:
    """Return the name, licence, tokenizer and location of a backbone that was loaded with `options`."""
    source = backbone.name_or_path
    options = with_cache_fallback(source, options)
    name = Path(source).name if Path(source).exists() else source
    return BackboneOrigin(
        name=name or None,
        license=license_in(read_card(source, options)),
        tokenizer=_read_tokenizer(source, backbone.config, options),
        location=BackboneLocation.of(source, options) if _find_file(source, "config.json", options) else None,
    )


def read_card(source: ModelSource, options: LoadingOptions) -> str | None:
    """Return the text of the model card in a folder or Hub repository, where it has one."""
    path = _find_file(source, "README.md", options)
    return Path(path).read_text(encoding="utf-8", errors="replace") if path else None


def license_in(card: str | None) -> str | None:
    """Return the licence id in a model card's YAML header, where it has a readable one."""
    text = (card or "").removeprefix("\N{BYTE ORDER MARK}").lstrip()
    if not text.startswith("---"):  # ModelCard would log a warning about someone else's card.
        return None
    try:
        license = ModelCard(text, ignore_metadata_errors=True).data.get("license")
    except Exception:  # A broken header, in whatever way, must not keep its model from loading.
        return None
    return license if license and isinstance(license, str) else None


def _read_tokenizer(
    source: ModelSource, config: PreTrainedConfig, options: LoadingOptions
) -> PreTrainedTokenizerBase | None:
    """Return the tokenizer in a folder or Hub repository, where it has one."""
    if not any(_find_file(source, name, options) for name in ("tokenizer_config.json", "tokenizer.json")):
        return None
    tokenizer = load_tokenizer(source, config=config, **_hub_options_in(options))
    return tokenizer if has_vocabulary(tokenizer) else None


def tokenizer_files(folder: Path, config: PreTrainedConfig) -> list[str]:
    """Return the names of the tokenizer's files in a checkpoint. A list of the usual ones would take a user's own."""
    tokenizer = _read_tokenizer(folder, config.text_config, {})
    with tempfile.TemporaryDirectory() as scratch:
        if tokenizer is not None:
            tokenizer.save_pretrained(scratch)
        return [name for name in files_under(Path(scratch)) if (folder / name).is_file()]


def _find_file(source: ModelSource, name: str, options: LoadingOptions) -> str | None:
    if not source:
        return None
    try:
        return cached_file(source, name, **_hub_options_in(options))
    except (OSError, ValueError):
        return None


def _hub_options_in(options: LoadingOptions) -> LoadingOptions:
    return {name: options[name] for name in HUB_OPTIONS if options.get(name) is not None}
