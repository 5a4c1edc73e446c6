"""Folders and Hub repositories of vectors: one file a language, a card that lists them, and a script that steers."""

import functools
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub.errors import RemoteEntryNotFoundError

import hub_acros
from acros_common.cards import render_card
from acros_common.hub import cache_folder, download_file, hub_options, is_hub_id, repo_files
from acros_common.json_types import JsonObject
from acros_common.languages import language_code
from langfir.vector import file_format
from langfir.vector.file_format import VECTOR_NAME, file_name
from langfir.vector.script_files import has_room_for_script, is_script_file, write_script
from storage_acros import CARD, Kind, check_folder, writing_folder

VECTOR_FILES = ("??.safetensors", "???.safetensors", "??-*.safetensors", "???-*.safetensors")


def _kind(base_model: str | None) -> Kind:
    """A vector replaces an earlier one of its language that is for `base_model`, or with None, for any model."""

    def is_earlier(path: Path) -> bool:
        if path.suffix != ".safetensors":
            return is_script_file(path)
        earlier_model = file_format.read(path).get("base_model")
        return base_model is None or earlier_model in (None, base_model)

    if base_model is None:
        return Kind("a steering vector", is_earlier, card_sign="# Language steering vectors")
    remedy = "give another place. To replace another model's vector, pass overwrite=True, or --overwrite"
    return Kind(
        f"a steering vector for {base_model}", is_earlier, card_sign="# Language steering vectors", remedy=remedy
    )


def check_room(folder: Path, language: str) -> None:
    """Raise unless a vector for `language` can be saved to `folder`, perhaps in place of another."""
    check_folder(folder, _kind(None), [file_name(language_code(language))])


def save(folder: Path, fields: JsonObject, overwrite: bool) -> Path:
    """Add a vector's file to `folder`, rewrite the card and script unless they are someone's own, and return it."""
    with writing_folder(folder, _kind(None if overwrite else fields["base_model"])) as scratch:
        _write(fields, scratch, folder)
    return folder / file_name(fields["language"])


def push(repository: hub_acros.Repository, fields: JsonObject, overwrite: bool) -> str:
    """Add a vector's file to a Hub repository, with a card for all its languages, and return the commit's URL."""
    kind = _kind(None if overwrite else fields["base_model"])
    message = f"Add the {fields['language']} steering vector"
    write = functools.partial(_write, fields)
    return hub_acros.push(repository, kind, write, message, reads=("custom_generate/*", *VECTOR_FILES)).commit_url


def _write(fields: JsonObject, scratch: Path, destination: Path) -> None:
    file_format.write(scratch / file_name(fields["language"]), fields)
    by_file = _vectors_in(destination) | _vectors_in(scratch)
    vectors = [by_file[name] for name in sorted(by_file)]
    has_script = has_room_for_script(destination)
    if has_script:
        write_script(scratch, [vector["language"] for vector in vectors])
    (scratch / CARD).write_text(_card(vectors, has_script), encoding="utf-8")


def find_file(source: str, language: str | None, **options: Any) -> Path:
    """Return the file of one language in a file, folder or Hub repository. Only that file is downloaded."""
    wanted = None if language is None else file_name(language_code(language))
    path = Path(source).expanduser()
    if path.is_file():
        return path
    if path.is_dir():
        return path / _choose(source, wanted, (file.name for file in path.iterdir()))
    if not is_hub_id(source, file_suffixes=(".safetensors",)):
        raise FileNotFoundError(f"no such file or folder: {source}; give one, or a Hub id such as you/vectors")
    return _download(source, wanted, **hub_options(source, **options))


def _download(repo_id: str, wanted: str | None, **options: Any) -> Path:
    if wanted:
        try:
            return download_file(repo_id, wanted, **options)
        except RemoteEntryNotFoundError:
            pass  # `_choose` says which languages there are.
        except FileNotFoundError:
            # Each new language is a new commit, which must not hide the ones that were cached before it.
            copies = list(cache_folder(repo_id, cache_dir=options.get("cache_dir")).glob(f"snapshots/*/{wanted}"))
            if not copies or options.get("revision") or not options.get("local_files_only"):
                raise
            return max(copies, key=lambda copy: copy.lstat().st_mtime_ns)
    name = _choose(repo_id, wanted, repo_files(repo_id, **options))
    return download_file(repo_id, name, **options)


def _choose(source: str, wanted: str | None, files: Iterable[str]) -> str:
    names = sorted(name for name in files if VECTOR_NAME.fullmatch(name))
    if not names:
        raise FileNotFoundError(f"{source} holds no steering vectors; make one with `langfir discover`")
    languages = ", ".join(Path(name).stem for name in names)
    if wanted is None and len(names) > 1:
        raise ValueError(f"{source} holds several languages; choose one of {languages}")
    if wanted is not None and wanted not in names:
        raise FileNotFoundError(f"{source} has no vector for {Path(wanted).stem}; it has {languages}")
    return wanted or names[0]


def _vectors_in(folder: Path) -> dict[str, JsonObject]:
    vectors = {}
    for path in folder.iterdir():
        if VECTOR_NAME.fullmatch(path.name):
            with suppress(ValueError, OSError):  # Someone else's file is no reason to lose a save.
                vectors[path.name] = file_format.read(path)
    return vectors


def _card(vectors: list[JsonObject], has_script: bool) -> str:
    base_model = _shared(vectors, "base_model")
    license = _shared(vectors, "license")
    tags = ["langfir", "steering"]
    return render_card("langfir.md", base_model, license, tags, vectors=vectors, has_script=has_script)


def _shared(vectors: list[JsonObject], key: str) -> str | None:
    """Return the value of `key` if all the vectors agree on it."""
    first = vectors[0].get(key)
    return first if all(vector.get(key) == first for vector in vectors) else None
