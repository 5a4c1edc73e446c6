"""Vectors on disk and on the Hub: one `<language>.safetensors` each, and a card that lists them."""

import json
import re
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError, RemoteEntryNotFoundError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from acros_common.atomic import replacing, write_text
from acros_common.cards import CARD_MARK, render_card
from acros_common.hub import hub_options, is_hub_id, repo_files
from acros_common.languages import language_code
from saving_acros import pushing

FORMAT_VERSION = 2
MAX_BYTES = 16 * 2**20
VECTOR_NAME = re.compile(r"[a-z]{2,3}(-[a-z0-9]{2,8})*\.safetensors")
PLAIN_KEYS = ("language", "method", "base_model", "revision", "model_type", "sae")  # The others are JSON.


def read(path: Path) -> tuple[Tensor, dict[str, Any]]:
    if (size := path.stat().st_size) > MAX_BYTES:
        raise ValueError(f"{path} has {size:,} bytes, and a steering vector at most {MAX_BYTES:,}; check the file")
    try:
        with safe_open(path, "pt") as file:
            raw = file.metadata() or {}
            if raw.get("format") != "langfir":
                raise ValueError(f"{path} is not a LangFIR steering vector; make one with `langfir discover`")
            if int(raw["format_version"]) > FORMAT_VERSION:
                raise ValueError(
                    f"{path} has format_version={raw['format_version']}, but this code reads up to {FORMAT_VERSION}; "
                    "upgrade acros-langfir"
                )
            decoded = {key: json.loads(value) for key, value in raw.items() if key not in (*PLAIN_KEYS, "format")}
            tensors = {name: file.get_tensor(name).clone() for name in file.offset_keys()}
            return tensors.pop("direction"), {**raw, **decoded, "gate": tensors.get("gate")}
    except (SafetensorError, KeyError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is truncated or not a steering vector ({error}); get a fresh copy") from error


def save(folder: Path, direction: Tensor, metadata: dict[str, Any]) -> Path:
    path = folder / f"{metadata['language']}.safetensors"
    given = {key: value for key, value in metadata.items() if value is not None}
    tensors = {"direction": direction, **({"gate": given.pop("gate")} if "gate" in given else {})}
    encoded = {key: value if key in PLAIN_KEYS else json.dumps(value) for key, value in given.items()}
    # Earlier releases can use a vector that adds, and must refuse the others rather than add them.
    version = FORMAT_VERSION if "operator" in given else 1
    with replacing(path) as scratch:
        save_file(tensors, scratch, {"format": "langfir", "format_version": str(version), **encoded})
    card = folder / "README.md"
    if not card.exists() or CARD_MARK.encode() in card.read_bytes():
        write_text(card, _card(folder))
    return path


def push(repo_id: str, direction: Tensor, metadata: dict[str, Any], private: bool | None, token: str | None) -> str:
    api = HfApi(token=token)
    with pushing(repo_id, "nothing local has changed"):
        repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
        with tempfile.TemporaryDirectory() as folder:
            for name in api.list_repo_files(repo_id):  # The card lists every language.
                if name == "README.md" or VECTOR_NAME.fullmatch(name):
                    shutil.copyfile(hf_hub_download(repo_id, name, token=token), Path(folder, name))
            files = [save(Path(folder), direction, metadata).name, "README.md"]
            message = f"Add the {metadata['language']} steering vector"
            commit = api.upload_folder(
                repo_id=repo_id, folder_path=folder, allow_patterns=files, commit_message=message
            )
    return commit.commit_url


def locate(source: str, language: str | None, **options: Any) -> Path:
    """The file of one language. From the Hub, only that file is downloaded."""
    path, wanted = Path(source), None if language is None else f"{language_code(language)}.safetensors"
    if path.is_file():
        return path
    if path.is_dir():
        return path / _choose(source, wanted, (file.name for file in path.iterdir()))
    if not is_hub_id(source, file_suffixes=(".safetensors",)):
        raise FileNotFoundError(f"no such file or folder: {source}; give one, or a Hub id such as you/vectors")
    if not options.get("local_files_only"):
        options |= hub_options(source)
    try:
        if wanted:
            return Path(hf_hub_download(source, wanted, **options))
    except RemoteEntryNotFoundError:
        pass
    except LocalEntryNotFoundError as error:
        raise FileNotFoundError(f"could not reach {source} on the Hub, and its {wanted} is not cached") from error
    return Path(hf_hub_download(source, _choose(source, wanted, repo_files(source, **options)), **options))


def _choose(source: str, wanted: str | None, names: Iterable[str]) -> str:
    names = sorted(filter(VECTOR_NAME.fullmatch, names))
    if wanted in names or (wanted is None and len(names) == 1):
        return wanted or names[0]
    languages = ", ".join(Path(name).stem for name in names)
    if not names:
        raise FileNotFoundError(f"{source} holds no steering vectors; make one with `langfir discover`")
    if wanted is None:
        raise ValueError(f"{source} holds several languages; choose one of {languages}")
    raise FileNotFoundError(f"{source} has no vector for {Path(wanted).stem}; it has {languages}")


def _card(folder: Path) -> str:
    vectors = []
    for path in sorted(folder.iterdir()):
        if VECTOR_NAME.fullmatch(path.name):
            try:
                vectors.append(read(path)[1])
            except ValueError:  # Someone else's file is no reason to lose a save.
                continue
    model, license = (
        vectors[0].get(key) if all(vector.get(key) == vectors[0].get(key) for vector in vectors) else None
        for key in ("base_model", "license")
    )
    return render_card("langfir.md", model, license, ["langfir", "steering"], vectors=vectors)
