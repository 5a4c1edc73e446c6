"""Load, save and push an ACROS model, with its tokenizer and model card.

This file travels with every checkpoint, so it needs only torch, Transformers and huggingface_hub.
"""

import itertools
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
from huggingface_hub import CommitInfo, ModelCard
from torch import Tensor
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.utils import cached_file

CARD_MARK = "<!-- Written anew on each save. Remove this line to keep your own edits. -->"
BLANK_CARD_MARK = "[More Information Needed]"  # It fills the card that Transformers makes for a push.
WEIGHT_FILES = ("model.safetensors", "model-*-of-*.safetensors", "model.safetensors.index.json")
SCRATCH_PREFIX = ".saving-"
HUB_OPTIONS = ("revision", "token", "cache_dir", "local_files_only", "subfolder")

ModelSource = str | os.PathLike[str]  # A Hub id or a folder.
LoadingOptions = Mapping[str, object]  # Keywords of `from_pretrained`.


class AcrosPreTrainedModel(PreTrainedModel):
    """What `AcrosForCausalLM` adds to Transformers' loading and saving.

    Attributes:
        tokenizer: the backbone's tokenizer, where it has one. It is saved with the model.
        card: the text of the model card that the checkpoint came with. While it is None, saving writes a new one.
    """

    #: Writes the model card. The acros package sets it; without the package a model keeps the card it came with.
    render_card: ClassVar[Callable[[PreTrainedConfig], str] | None] = None

    def __init__(self, config: PreTrainedConfig) -> None:
        super().__init__(config)
        self.tokenizer: PreTrainedTokenizerBase | None = None
        self.card: str | None = None

    @classmethod
    def from_pretrained(
        cls, pretrained_model_name_or_path: ModelSource, *args: object, **kwargs: Any
    ) -> PreTrainedModel | tuple[PreTrainedModel, dict[str, object]]:
        """Return a checkpoint's model, with its backbone frozen and its tokenizer in `tokenizer`.

        The arguments are Transformers'. Weights missing from the checkpoint are an error, never drawn at random.
        """
        source = pretrained_model_name_or_path
        wants_info = kwargs.pop("output_loading_info", False)
        model, info = super().from_pretrained(source, *args, output_loading_info=True, **kwargs)
        missing = sorted(info["missing_keys"])
        if missing:
            raise ValueError(
                f"{source} lacks {len(missing)} of the model's weights, such as {missing[0]}; get a whole copy"
            )
        model.backbone.requires_grad_(False)
        model.card = read_card(source, kwargs)
        model.tokenizer = _read_tokenizer(source, model.config.text_config, kwargs)
        return (model, info) if wants_info else model

    def save_pretrained(
        self,
        save_directory: str | os.PathLike[str],
        is_main_process: bool = True,
        state_dict: dict[str, Tensor] | None = None,
        push_to_hub: bool = False,
        *args: object,
        **kwargs: Any,
    ) -> None:
        """Write the model with its code, tokenizer and card. A failed save changes nothing.

        The arguments are Transformers'.
        """
        folder = Path(save_directory)
        stale = () if kwargs.get("variant") else WEIGHT_FILES
        with replacing_files(folder, stale) as scratch:
            weights = state_dict and dict(state_dict)  # Transformers empties the dictionary that it is given.
            super().save_pretrained(scratch, is_main_process, weights, False, *args, **kwargs)
            if is_main_process:
                self._save_tokenizer_and_card(scratch, destination=folder)
        if push_to_hub:  # From a copy, so that the folder is whole before the network is touched.
            repo_id = kwargs.setdefault("repo_id", folder.resolve().name)
            with pushing(repo_id, f"the model is saved in {folder}"), tempfile.TemporaryDirectory() as copy:
                super().save_pretrained(copy, is_main_process, state_dict, True, *args, **kwargs)

    def push_to_hub(self, repo_id: str, **kwargs: Any) -> CommitInfo:
        """Upload the model with its code, tokenizer and card, and return the commit. The keywords are Transformers'."""
        with pushing(repo_id, "nothing local has changed"):
            return super().push_to_hub(repo_id, **kwargs)

    def _upload_modified_files(self, working_dir: str | os.PathLike[str], *args: object, **kwargs: Any) -> CommitInfo:
        # Transformers has just put its blank card in place of ours.
        self._save_tokenizer_and_card(Path(working_dir), destination=Path(working_dir))
        return super()._upload_modified_files(working_dir, *args, **kwargs)

    def _save_tokenizer_and_card(self, folder: Path, destination: Path) -> None:
        """Write both to `folder`, but not to replace a tokenizer in `destination`, or a card that someone wrote."""
        if self.tokenizer is not None and not (destination / "tokenizer_config.json").exists():
            self.tokenizer.save_pretrained(folder)
        if _is_users_own(destination / "README.md"):
            return
        card = self.card
        render = type(self).render_card
        if not card and render is not None:
            card = render(self.config)
        if card:
            (folder / "README.md").write_text(card, encoding="utf-8")


def _is_users_own(card: Path) -> bool:
    if not card.exists():
        return False
    content = card.read_bytes()
    return CARD_MARK.encode() not in content and BLANK_CARD_MARK.encode() not in content


def load_backbone(backbone: ModelSource | PreTrainedModel, options: LoadingOptions) -> PreTrainedModel:
    """Return the decoder at a Hub id or in a folder, by default in float32. A loaded one is returned as it is."""
    if isinstance(backbone, str | os.PathLike):
        options = dict(options)
        defaults = {"dtype": options.pop("torch_dtype", torch.float32), "trust_remote_code": False}
        return AutoModelForCausalLM.from_pretrained(backbone, **(defaults | options))
    if options:
        raise TypeError(f"{', '.join(options)}: the backbone is loaded already, so loading options do not apply")
    return backbone


class BackboneOrigin(NamedTuple):
    """What the folder or repository of a backbone says about it. A backbone built in memory has none of these."""

    name: str | None  # Its Hub id, or its folder's name without the rest of the path, which may be private.
    license: str | None
    tokenizer: PreTrainedTokenizerBase | None


def origin_of(backbone: PreTrainedModel, options: LoadingOptions) -> BackboneOrigin:
    """Return the name, licence and tokenizer of a backbone that was loaded with `options`."""
    source = backbone.name_or_path
    name = Path(source).name if Path(source).exists() else source
    return BackboneOrigin(
        name=name or None,
        license=license_in(read_card(source, options)),
        tokenizer=_read_tokenizer(source, backbone.config, options),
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
    if not any(_find_file(source, name, options) for name in ("tokenizer_config.json", "tokenizer.json")):
        return None
    return AutoTokenizer.from_pretrained(source, config=config, trust_remote_code=False, **_hub_options_in(options))


def _find_file(source: ModelSource, name: str, options: LoadingOptions) -> str | None:
    if not source:
        return None
    try:
        return cached_file(source, name, **_hub_options_in(options))
    except (OSError, ValueError):
        return None


def _hub_options_in(options: LoadingOptions) -> LoadingOptions:
    return {name: options[name] for name in HUB_OPTIONS if options.get(name) is not None}


@contextmanager
def replacing_files(folder: str | os.PathLike[str], stale: Sequence[str] = ()) -> Iterator[Path]:
    """Yield a scratch folder. Only once all its files are on disk do they take their places in `folder`.

    If a new file matches one of the glob patterns in `stale`, the older files that match any are then deleted.
    """
    folder = Path(folder)
    if folder.is_file():
        raise NotADirectoryError(f"{folder} is a file; give a folder")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=folder) as name:
        scratch = Path(name)
        yield scratch
        files = [path.relative_to(scratch) for path in scratch.rglob("*") if path.is_file()]
        _move_together(files, scratch, folder)
        _delete_superseded(files, folder, stale)


def _move_together(files: list[Path], scratch: Path, folder: Path) -> None:
    """Do all that is slow or can fail first, so that the renames follow each other at once."""
    for number, file in enumerate(files):
        with open(scratch / file, "rb+") as written:
            os.fsync(written.fileno())
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        with suppress(OSError):  # Freeing a large file takes time; a second link puts that off until the end.
            os.link(folder / file, scratch / f".old-{number}")
    for file in files:
        os.replace(scratch / file, folder / file)


def _delete_superseded(new_files: list[Path], folder: Path, patterns: Sequence[str]) -> None:
    if not any(file.match(pattern) for file, pattern in itertools.product(new_files, patterns)):
        return
    for pattern in patterns:
        for path in list(folder.glob(pattern)):
            if path.relative_to(folder) not in new_files:
                path.unlink()


@contextmanager
def pushing(repo_id: str, kept: str) -> Iterator[None]:
    """Turn a failed upload into an OSError that says what is `kept`, and how to retry."""
    try:
        yield
    except TypeError:  # A wrong argument is no failure of the upload.
        raise
    except Exception as error:  # The HTTP library, and so the class of a network error, varies by release.
        raise OSError(
            f"could not push to {repo_id} ({error}); {kept}. Check the network and `hf auth login`, then push again"
        ) from error
