"""Folders and Hub repositories of vectors: one file a language, a card that lists them, and a script that steers."""

import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError, RemoteEntryNotFoundError

from acros_common.atomic import write_text
from acros_common.cards import render_card
from acros_common.hub import hub_options, is_hub_id, repo_files
from acros_common.json_types import JsonObject
from acros_common.languages import language_code
from langfir.vector import file_format
from langfir.vector.custom_generate import SCRIPT, SPELLINGS
from langfir.vector.file_format import VECTOR_NAME, file_name
from langfir.vector.script_files import write_script
from saving_acros import CARD_MARK, pushing

CARD = "README.md"


def save(folder: Path, fields: JsonObject) -> Path:
    """Add a vector's file to `folder`, rewrite the card and script unless they are someone's own, and return it."""
    path = folder / file_name(fields["language"])
    file_format.write(path, fields)
    vectors = _vectors_in(folder)
    has_script = write_script(folder, [vector["language"] for vector in vectors])
    card = folder / CARD
    if not card.exists() or CARD_MARK.encode() in card.read_bytes():
        write_text(card, _card(vectors, has_script))
    return path


def push(repo_id: str, fields: JsonObject, private: bool | None, token: str | None) -> str:
    """Add a vector's file to a Hub repository, with a card for all its languages, and return the commit's URL."""
    api = HfApi(token=token)
    with pushing(repo_id, "nothing local has changed"), tempfile.TemporaryDirectory() as folder:
        repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
        for name in api.list_repo_files(repo_id):
            if name in (CARD, SCRIPT) or VECTOR_NAME.fullmatch(name):
                Path(folder, name).parent.mkdir(exist_ok=True)
                shutil.copyfile(hf_hub_download(repo_id, name, token=token), Path(folder, name))
        path = save(Path(folder), fields)
        commit = api.upload_folder(
            repo_id=repo_id,
            folder_path=folder,
            allow_patterns=[path.name, CARD, SCRIPT, SPELLINGS],
            commit_message=f"Add the {fields['language']} steering vector",
        )
    return commit.commit_url


def find_file(source: str, language: str | None, **options: Any) -> Path:
    """Return the file of one language in a file, folder or Hub repository. Only that file is downloaded."""
    wanted = None if language is None else file_name(language_code(language))
    path = Path(source)
    if path.is_file():
        return path
    if path.is_dir():
        return path / _choose(source, wanted, (file.name for file in path.iterdir()))
    if not is_hub_id(source, file_suffixes=(".safetensors",)):
        raise FileNotFoundError(f"no such file or folder: {source}; give one, or a Hub id such as you/vectors")
    return _download(source, wanted, **options)


def _download(repo_id: str, wanted: str | None, **options: Any) -> Path:
    if not options.get("local_files_only"):
        options |= hub_options(repo_id)
    if wanted:
        try:
            return Path(hf_hub_download(repo_id, wanted, **options))
        except RemoteEntryNotFoundError:
            pass  # `_choose` says which languages there are.
        except LocalEntryNotFoundError as error:
            raise FileNotFoundError(f"could not reach {repo_id} on the Hub, and its {wanted} is not cached") from error
    name = _choose(repo_id, wanted, repo_files(repo_id, **options))
    return Path(hf_hub_download(repo_id, name, **options))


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


def _vectors_in(folder: Path) -> list[JsonObject]:
    vectors = []
    for path in sorted(folder.iterdir()):
        if VECTOR_NAME.fullmatch(path.name):
            with suppress(ValueError):  # Someone else's file is no reason to lose a save.
                vectors.append(file_format.read(path))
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
