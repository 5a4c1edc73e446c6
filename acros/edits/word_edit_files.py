"""A word edit as one `.safetensors` file with a card, in a folder or a Hub repository."""

import functools
import json
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from tokenizers import decoders

import hub_acros
from acros.edits.spellings import Detokenizer, Spelling, decoder_json
from acros_common.cards import render_card
from acros_common.hub import find_artifact
from storage_acros import CARD, Kind, check_version, writing_folder

FORMAT = "acros-word-edit"
FORMAT_VERSION = 2
FILE = "word_edit.safetensors"
CARD_SIGN = "# A word edit for"


class StoredEdit(NamedTuple):
    """The fields of a `WordEdit`."""

    meanings: dict[str, str]
    spellings: tuple[Spelling, ...]
    detokenizer: Detokenizer
    base_model: str | None
    license: str | None


def save(folder: Path, edit: StoredEdit, overwrite: bool) -> Path:
    """Write the edit's file and return it. The card is written too, unless the folder has one of something else."""
    with writing_folder(folder, _kind(edit, overwrite)) as scratch:
        _write(edit, scratch, folder)
    return folder / FILE


def push(repository: hub_acros.Repository, edit: StoredEdit, overwrite: bool) -> str:
    """Upload what `save` writes, and return the commit's URL."""
    write = functools.partial(_write, edit)
    return hub_acros.push(repository, _kind(edit, overwrite), write, "Add a word edit", reads=[FILE]).commit_url


def _kind(edit: StoredEdit, overwrite: bool) -> Kind:
    """Every edit has one file name, so without `overwrite` it replaces only one that it includes."""

    def is_earlier(path: Path) -> bool:
        earlier = read(path)
        return overwrite or (
            earlier.base_model == edit.base_model and earlier.meanings.items() <= edit.meanings.items()
        )

    if overwrite:
        return Kind("a word edit", is_earlier, card_sign=CARD_SIGN)
    remedy = "give another place, join the two edits with +, or pass overwrite=True"
    return Kind("a word edit that this one includes", is_earlier, card_sign=CARD_SIGN, remedy=remedy)


def _write(edit: StoredEdit, scratch: Path, destination: Path) -> None:
    tensors = {
        "originals": torch.stack([spelling.original for spelling in edit.spellings]),
        "changes": torch.stack([spelling.change for spelling in edit.spellings]),
    }
    fields = {
        "meanings": edit.meanings,
        "spellings": [[spelling.word, spelling.text, spelling.tokens] for spelling in edit.spellings],
        "pieces": edit.detokenizer.pieces,
        "decoder": edit.detokenizer.decoder,
        "base_model": edit.base_model,
        "license": edit.license,
    }
    metadata = {name: json.dumps(value) for name, value in fields.items()}
    save_file(tensors, scratch / FILE, {"format": FORMAT, "format_version": str(FORMAT_VERSION), **metadata})
    card = render_card("word_edit.md", edit.base_model, edit.license, [FORMAT], meanings=edit.meanings)
    (scratch / CARD).write_text(card, encoding="utf-8")


def read(path: Path) -> StoredEdit:
    """Return the edit in the file at `path`."""
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            _check_format(path, metadata)
            tensors = {name: file.get_tensor(name).clone() for name in file.offset_keys()}
        if not all(tensors[name].isfinite().all() for name in ("originals", "changes")):
            raise ValueError(f"{path} holds NaN or infinite values; make the edit again, in bfloat16 or float32")
        rows = zip(json.loads(metadata["spellings"]), tensors["originals"], tensors["changes"], strict=True)
        return StoredEdit(
            meanings=json.loads(metadata["meanings"]),
            spellings=tuple(Spelling(word, text, tuple(ids), *vectors) for (word, text, ids), *vectors in rows),
            detokenizer=_detokenizer(metadata, tensors),
            base_model=json.loads(metadata["base_model"]),
            license=json.loads(metadata["license"]),
        )
    except (SafetensorError, KeyError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is truncated or not a word edit ({error}); get a fresh copy") from error


def _detokenizer(metadata: dict[str, str], tensors: dict[str, torch.Tensor]) -> Detokenizer:
    if metadata["format_version"] != "1":
        return Detokenizer(json.loads(metadata["pieces"]), json.loads(metadata["decoder"]))
    # Version 1 knows only whether a token starts and ends with a letter.
    edges = zip(tensors["continues_word"].tolist(), tensors["opens_word"].tolist(), strict=True)
    pieces = ["".join("a" if is_letter else " " for is_letter in edge) for edge in edges]
    return Detokenizer(pieces, decoder_json(decoders.Fuse()))


def _check_format(path: Path, metadata: dict[str, str]) -> None:
    if metadata.get("format") != FORMAT:
        raise ValueError(f"{path} is not a word edit; make one with acros.read_as")
    check_version(path, int(metadata["format_version"]), FORMAT_VERSION)


def find_file(source: str, **options: Any) -> Path:
    """Return the edit's file: `source` itself, the one in that folder, or one downloaded from that Hub repository."""
    return find_artifact(source, FILE, "give a folder or repository that an edit was saved to", **options)
