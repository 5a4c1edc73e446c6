"""The one publisher, what to read while the Hub is down, and which tokenizer to take from a repository.

A push is one commit of the files that it is given, under the rules of `storage_acros`: it replaces only an earlier
output of its kind. It names no local path, and gives up on a Hub that does not answer.

This file travels with every checkpoint, so it needs only what comes with Transformers.
"""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path, PurePath
from typing import Any

from huggingface_hub import CommitInfo, CommitOperationAdd, CommitOperationDelete, HfApi, constants, get_session
from huggingface_hub.errors import HfHubHTTPError, RevisionNotFoundError
from huggingface_hub.utils import build_hf_headers
from transformers import AutoTokenizer, PreTrainedConfig, PreTrainedTokenizerBase
from transformers.utils import cached_file

try:  # In a checkpoint the files form a package; installed, they are top-level modules.
    from .storage_acros import CARD, Kind, files_under, plan
except ImportError:
    from storage_acros import CARD, Kind, files_under, plan

ACCESS_OPTIONS = ("token", "cache_dir", "local_files_only")
WAIT_WITH_A_CACHE = 3  # seconds; a Hub that is any slower is not worth waiting for
PUSH_TIMEOUT = 60  # seconds of silence. An upload may take any time, as long as it moves.
PUSH_ATTEMPTS = 30  # Each lost race is another's finished push, so this many can push at once.
LOST_RACE = (HTTPStatus.CONFLICT, HTTPStatus.PRECONDITION_FAILED)
SETTINGS_FILES = ("*config.json", "backbone.json", "train*.json")  # Transformers and PEFT record paths in these.
# The Hub starts a Space with this card, which is nobody's work.
STARTER_CARD = re.compile(rb"---\n(?:\w+: .*\n)+---\s+Check out the configuration reference at \S+\s*")

#: Writes an artifact into the first folder. The second holds what is at the destination already.
Writer = Callable[[Path, Path], None]


@dataclass(frozen=True)
class Repository:
    """Where a push goes. It is created if it does not exist, and so is the branch `revision`.

    It is a model's, or with `space_sdk`, such as "gradio", a Space.
    """

    id: str
    private: bool | None = None
    token: str | bool | None = None
    revision: str | None = None
    create_pr: bool = False
    space_sdk: str | None = None

    @property
    def type(self) -> str | None:
        """Its `repo_type`, as huggingface_hub takes it."""
        return "space" if self.space_sdk else None


def push(
    repository: Repository,
    kind: Kind,
    files: Mapping[str, Path] | Writer,
    message: str,
    *,
    description: str | None = None,
    reads: Iterable[str] = (),
    retry: str = "push again",
) -> CommitInfo:
    """Add an artifact to a repository in one commit, or raise an OSError that ends in `retry`.

    Args:
        files: all that it consists of, by name; or a function that writes them.
        reads: patterns of the repository's files that the function or `kind` must read, beside the card and marks.
    """
    api = HfApi(token=repository.token)
    with pushing(repository.id, retry):
        repo_id = api.create_repo(
            repository.id,
            private=repository.private,
            repo_type=repository.type,
            space_sdk=repository.space_sdk,
            exist_ok=True,
        ).repo_id
        attempts_left = PUSH_ATTEMPTS
        while True:
            attempts_left -= 1
            with tempfile.TemporaryDirectory() as work:
                parent = _Parent(api, repo_id, repository.type, repository.revision, Path(work, "present"))
                parent.fetch([CARD, *kind.marks, *reads])
                parent.drop_starter_card()
                operations = _operations(files, kind, parent, Path(work))
                try:
                    return api.create_commit(
                        repo_id,
                        operations,
                        commit_message=message,
                        commit_description=description,
                        repo_type=repository.type,
                        revision=repository.revision,
                        create_pr=repository.create_pr,
                        parent_commit=parent.commit,  # The Hub refuses it if another came between.
                    )
                except HfHubHTTPError as error:
                    if error.response.status_code not in LOST_RACE or not attempts_left:
                        raise


class _Parent:
    """A repository's newest commit, as a `folder`. A file that has not been fetched has a stand-in there."""

    def __init__(self, api: HfApi, repo_id: str, repo_type: str | None, revision: str | None, folder: Path) -> None:
        read_info = api.space_info if repo_type == "space" else api.model_info
        try:
            info = read_info(repo_id, revision=revision)
        except RevisionNotFoundError:
            api.create_branch(repo_id, repo_type=repo_type, branch=str(revision), exist_ok=True)
            info = read_info(repo_id, revision=revision)
        self.api, self.repo_id, self.repo_type, self.commit, self.folder = api, repo_id, repo_type, info.sha, folder
        self.unfetched = {file.rfilename for file in info.siblings or ()}
        folder.mkdir()
        for name in self.unfetched:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text("?")

    def fetch(self, patterns: Iterable[str]) -> None:
        for pattern in patterns:
            for name in [name for name in self.unfetched if _matches(name, pattern)]:
                cached = self.api.hf_hub_download(self.repo_id, name, repo_type=self.repo_type, revision=self.commit)
                shutil.copyfile(cached, self.folder / name)
                self.unfetched.remove(name)

    def drop_starter_card(self) -> None:
        card = self.folder / CARD
        if card.exists() and STARTER_CARD.fullmatch(card.read_bytes()):
            card.unlink()


def _matches(name: str, pattern: str) -> bool:
    return PurePath("/", name).match(f"/{pattern}")


def _operations(
    files: Mapping[str, Path] | Writer, kind: Kind, parent: _Parent, work: Path
) -> list[CommitOperationAdd | CommitOperationDelete]:
    if callable(files):
        (work / "new").mkdir()
        files(work / "new", parent.folder)
    written = files_under(work / "new") if callable(files) else files
    public = {name: _without_paths(name, file, work) for name, file in written.items()}
    if not kind.fills(parent.folder):  # A file that is there already is no obstacle if it is the same.
        parent.fetch(name for name in public if not name.endswith(".safetensors"))
    try:
        change = plan(public, parent.folder, kind)
    except FileExistsError as error:
        raise FileExistsError(str(error).replace(str(parent.folder), parent.repo_id)) from None
    additions = [CommitOperationAdd(name, file) for name, file in change.added.items()]
    return [*additions, *map(CommitOperationDelete, change.superseded)]


def _without_paths(name: str, file: Path, work: Path) -> Path:
    """Return `file`, or a copy of it in `work` with each local path cut to its last name."""
    if not any(_matches(name, pattern) for pattern in SETTINGS_FILES):
        return file
    settings = json.loads(file.read_bytes())
    if public_settings(settings) == settings:
        return file
    (work / name).write_text(json.dumps(public_settings(settings), indent=2), encoding="utf-8")
    return work / name


def public_settings(value: Any) -> Any:
    """Return a JSON value with each local path in it cut to its last name. The rest of a path may be private."""
    if isinstance(value, dict):
        return {key: public_settings(item) for key, item in value.items()}
    if isinstance(value, list):
        return [public_settings(item) for item in value]
    if not isinstance(value, str) or "\n" in value:
        return value
    path = PurePath(value)
    is_rooted = (path.is_absolute() and len(path.parts) > 2) or value.startswith(("./", "../", "~/"))
    return path.name if path.name and (is_rooted or os.path.exists(value)) else value


@contextmanager
def pushing(repo_id: str, retry: str) -> Iterator[None]:
    """Give every request to the Hub a timeout, and turn a failure into an OSError that says how to `retry`."""

    def set_timeout(request: Any) -> None:  # huggingface_hub's own is None, and most of its calls take no other.
        limits = request.extensions.get("timeout", {})
        request.extensions["timeout"] = {stage: limit or PUSH_TIMEOUT for stage, limit in limits.items()}

    hooks = get_session().event_hooks["request"]
    hooks.append(set_timeout)
    try:
        yield
    except (TypeError, FileExistsError):  # Trying again would not help.
        raise
    except Exception as error:  # The HTTP library, and so the class of a network error, varies by release.
        raise OSError(
            f"could not push to {repo_id} ({error}); nothing local is lost. Check the network and `hf auth login`, "
            f"then {retry}"
        ) from error
    finally:
        hooks.remove(set_timeout)


def access_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return those keywords of `from_pretrained` that hold for any repository."""
    return {name: options[name] for name in ACCESS_OPTIONS if options.get(name) is not None}


def with_cache_fallback(name: str, options: Mapping[str, object], repo_type: str = "model") -> dict[str, object]:
    """Return the loading `options` for `name`, with `local_files_only` if the Hub is down, overloaded or out of reach.

    One request decides. Without it, each of the repository's files is retried in turn, for minutes in all.
    """
    if not name or os.path.exists(name) or options.get("local_files_only") or _hub_answers(name, options, repo_type):
        return dict(options)
    return {**options, "local_files_only": True}


def _hub_answers(repo: str, options: Mapping[str, object], repo_type: str) -> bool:
    cache = Path(str(options.get("cache_dir") or constants.HF_HUB_CACHE)).expanduser()
    is_cached = os.path.isdir(cache / f"{repo_type}s--{repo.replace('/', '--')}")
    timeout = WAIT_WITH_A_CACHE if is_cached else constants.HF_HUB_ETAG_TIMEOUT
    prefix = constants.REPO_TYPES_URL_PREFIXES.get(repo_type, "")
    url = f"{constants.ENDPOINT}/{prefix}{repo}/resolve/main/config.json"
    token = options.get("token")  # The rate limit is another without it.
    headers = build_hf_headers(token=token if isinstance(token, str | bool) else None)
    try:
        response = get_session().head(url, headers=headers, timeout=timeout, follow_redirects=False)
    except Exception:  # The HTTP library, and so the class of a network error, varies by release.
        return False
    return not is_outage(response.status_code)


def is_outage(status: int) -> bool:
    """Return whether an HTTP status is about the Hub's own state, and not about what was asked for."""
    return status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS) or status >= 500


def load_tokenizer(
    source: str | os.PathLike[str], config: PreTrainedConfig | None = None, **where: Any
) -> PreTrainedTokenizerBase:
    """Return the tokenizer of a folder or repository, with offsets and the chat template. `where` is for the Hub."""
    # Where mistral-common is installed, Mistral's models would get its tokenizer, which has neither.
    tokenizer = AutoTokenizer.from_pretrained(
        source, config=config, trust_remote_code=False, mistral_format=False, **where
    )
    if not tokenizer.chat_template:
        with suppress(OSError):  # A model that reads images may keep it in a file that only its processor reads.
            if path := cached_file(source, "chat_template.json", **where):
                tokenizer.chat_template = json.loads(Path(path).read_bytes()).get("chat_template")
    return tokenizer


def has_vocabulary(tokenizer: PreTrainedTokenizerBase) -> bool:
    """Return whether it can spell anything. Without its files, Transformers makes one of the special tokens alone."""
    return len(tokenizer) - len({*tokenizer.all_special_ids, *tokenizer.get_added_vocab().values()}) > 1
