"""Build what the project publishes, and push it to the Hub: a sense checkpoint, a guard, its adapter and the demo.

What is built stays in --output_dir, so the same command goes on where it stopped.
"""

import argparse
import functools
import json
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path

from huggingface_hub import SpaceCardData, whoami
from transformers import PreTrainedModel, PreTrainedTokenizerBase

import acros
import langfir
from acros.loading import read_config
from acros_common.cli.flags import DEVICE_FLAGS, PRIVATE, Flag, Parser, positive
from acros_common.cli.programs import one_line_errors
from acros_common.extras import require
from acros_common.hub import is_hub_id
from acros_common.json_types import JsonObject
from hub_acros import Repository, push, pushing
from langfir.guard import language_guard
from saving_acros import CHECKPOINT, PEFT_FILES
from storage_acros import (
    CARD,
    CARD_MARK,
    SCRATCH_PREFIX,
    Kind,
    check_folder,
    files_under,
    mentions,
    writing_folder,
)

FLAGS = (
    Flag("organisation", "The Hub organisation, or your own name there."),
    Flag("--sense_model", "The Hub id of the decoder that gets senses.", default="HuggingFaceTB/SmolLM2-135M"),
    Flag("--chat_model", "The Hub id of the chat model that gets a guard.", default="ibm-granite/granite-4.0-350m"),
    Flag("--examples", "How many chats the adapter is trained on; by default as in any export.", type=positive),
    Flag("--output_dir", "Where it is all built.", default="runs/publish"),
    Flag("--no_push", "Only build. That needs no token.", action="store_true"),
    PRIVATE,
    *DEVICE_FLAGS,
)

ROOT = Path(__file__).resolve().parents[1]
DISTRIBUTION = "acros-langfir"
RECORD = "built.json"  # the flags that a folder was built with, and its files
RETRY = "run the same again, which keeps what is built"

#: The package is not on PyPI, so the Space holds its sources, laid out as in a clone.
SOURCES = (
    "*_acros.py",
    *(
        f"{package}/**/*.{suffix}"
        for package in ("acros", "acros_common", "langfir", "model_cards", "trainer")
        for suffix in ("py", "md", "txt", "tsv", "jsonl", "html")
    ),
)
APP = '''"""Start the demo of acros-langfir, on the published models."""

from demo import main

main({flags})
'''
SPACE_CARD = """---
{header}
---

# The demo of acros-langfir

Keep `{chat_model}` in its user's language, and find and edit the meanings of a word with `{senses}`.

{mark}
"""

ELSEWHERE = "move it away, or give another organisation or --output_dir"
LANGFIR_TAG = "\n- langfir\n"  # in a card's header
ADAPTER = Kind(
    "part of an adapter from `langfir export`",
    lambda config: config.exists() and mentions(config.with_name(CARD), LANGFIR_TAG),
    marks=PEFT_FILES[:1],
    parts=PEFT_FILES,
    card_sign=LANGFIR_TAG,
    remedy=ELSEWHERE,
)
SPACE = Kind(
    "part of the demo's Space",
    lambda app: mentions(app, "the demo of acros-langfir"),
    marks=("app.py",),
    parts=SOURCES,
    card_sign="# The demo of acros-langfir",
    remedy=ELSEWHERE,
)


@dataclass(frozen=True)
class Artifact:
    """Something that is made from a model. It is built once, into a folder that has its repository's name.

    Attributes:
        write: builds it, into a new folder.
        flags: those that it depends on.
        kind: what it may replace on the Hub, given its folder.
    """

    folder: Path
    write: Callable[[Path], object]
    flags: JsonObject
    kind: Callable[[Path], Kind]

    def check(self) -> None:
        """Raise if its folder holds anything but an earlier build with the same flags."""
        if not self.folder.exists():
            return
        remedy = "delete it to build it again, or give another --output_dir"
        if not (self.folder / RECORD).exists():
            raise FileExistsError(f"{self.folder} was not built by this script; {remedy}")
        for name, value in self._record()["flags"].items():
            if value != self.flags.get(name):
                earlier = f"without --{name}" if value is None else f"with --{name} {value}"
                raise FileExistsError(f"{self.folder} was built {earlier}; {remedy}")

    def build(self) -> None:
        """Build it aside, so that its folder appears only when it is whole."""
        scratch = self.folder.with_name(SCRATCH_PREFIX + self.folder.name)
        shutil.rmtree(scratch, ignore_errors=True)  # What a killed run left.
        self.write(scratch)
        record = {"flags": self.flags, "files": list(files_under(scratch))}
        (scratch / RECORD).write_text(json.dumps(record, indent=2), encoding="utf-8")
        scratch.rename(self.folder)

    def files(self) -> dict[str, Path]:
        """Return what was built, and nothing that has been put beside it."""
        return {name: self.folder / name for name in self._record()["files"]}

    def _record(self) -> JsonObject:
        return json.loads((self.folder / RECORD).read_bytes())


def artifacts_of(flags: argparse.Namespace) -> list[Artifact]:
    """Return the senses, the guard and its adapter."""
    senses = Path(flags.output_dir, f"{Path(flags.sense_model).name}-senses").expanduser()
    guard = senses.with_name(f"{Path(flags.chat_model).name}-guard")
    adapter = guard.with_name(f"{guard.name}-lora")

    @functools.cache
    def chat_model() -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
        return acros.load_model(flags.chat_model, flags.dtype, flags.device)

    def write_senses(folder: Path) -> None:
        decoder, tokenizer = acros.load_model(flags.sense_model, flags.dtype, flags.device)
        acros.build_dictionary(decoder, tokenizer).save_pretrained(folder)

    def write_guard(folder: Path) -> None:
        langfir.discover_guard(*chat_model()).save_pretrained(folder)

    def write_adapter(folder: Path) -> None:
        options = {} if flags.examples is None else {"examples": flags.examples}
        print(langfir.export_lora(*chat_model(), langfir.LanguageGuard.from_pretrained(guard), folder, **options))

    def guard_kind(folder: Path) -> Kind:
        kind = language_guard.guard_kind(langfir.LanguageGuard.from_pretrained(folder))
        return replace(kind, remedy=ELSEWHERE)

    def values(*names: str) -> JsonObject:
        return {name: getattr(flags, name) for name in names}

    return [
        Artifact(senses, write_senses, values("sense_model", "dtype"), lambda _: CHECKPOINT),
        Artifact(guard, write_guard, values("chat_model", "dtype"), guard_kind),
        Artifact(adapter, write_adapter, values("chat_model", "dtype", "examples"), lambda _: ADAPTER),
    ]


def write_space(folder: Path, chat_model: str, guard: str, senses: str) -> dict[str, Path]:
    """Write the demo as a Space that loads these three repositories, and return its files."""
    sources = {path.relative_to(ROOT).as_posix(): path for pattern in SOURCES for path in ROOT.glob(pattern)}
    copied = {**sources, "demo.py": ROOT / "examples" / "demo.py", "LICENSE": ROOT / "LICENSE"}
    header = SpaceCardData(
        title=DISTRIBUTION,
        sdk="gradio",
        sdk_version=metadata.version("gradio"),
        python_version="{}.{}".format(*sys.version_info),
        app_file="app.py",
        license="apache-2.0",
        models=[chat_model, guard, senses],
    )
    requirements = [line for line in metadata.requires(DISTRIBUTION) or () if "extra ==" not in line]
    written = {
        "app.py": APP.format(flags=json.dumps(["--chat_model", chat_model, "--guard", guard, "--sense_model", senses])),
        "requirements.txt": "\n".join(requirements) + "\n",
        CARD: SPACE_CARD.format(header=header.to_yaml(), chat_model=chat_model, senses=senses, mark=CARD_MARK),
    }
    with writing_folder(folder, SPACE) as scratch:
        for name, path in copied.items():
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, scratch / name)
        for name, text in written.items():
            (scratch / name).write_text(text, encoding="utf-8")
    return {name: folder / name for name in (*copied, *written)}


def check_names(flags: argparse.Namespace) -> None:
    if not is_hub_id(f"{flags.organisation}/name"):
        raise ValueError(f"{flags.organisation!r} is not an organisation's name; give it as it is spelt on the Hub")
    for model in flags.sense_model, flags.chat_model:
        if not is_hub_id(model, needs_owner=False) or Path(model).exists():
            raise ValueError(f"{model} is a path, which others cannot load; give a model's Hub id")


def check_can_push(organisation: str) -> None:
    """Raise unless the user, and the token that they are logged in with, may write to `organisation`."""
    with pushing(organisation, RETRY):
        user = whoami()
    owner = organisation.lower()  # The Hub ignores case.
    owners = [user["name"], *(each["name"] for each in user.get("orgs", ()) if each.get("roleInOrg") != "read")]
    if owner not in map(str.lower, owners):
        raise PermissionError(f"{user['name']} cannot write to {organisation}; use one of {', '.join(owners)}")

    token = user.get("auth", {}).get("accessToken", {})
    scopes = token.get("fineGrained", {}).get("scoped", ())
    in_scope = any(
        scope["entity"].get("name", "").lower() == owner and "repo.write" in scope["permissions"] for scope in scopes
    )
    if token.get("role") == "read" or (token.get("role") == "fineGrained" and not in_scope):
        raise PermissionError(f"this token cannot write to {organisation}; run `hf auth login` with one that can")


def publish(flags: argparse.Namespace) -> None:
    check_names(flags)
    artifacts = artifacts_of(flags)
    space = artifacts[0].folder.with_name(f"{DISTRIBUTION}-demo")
    for artifact in artifacts:
        artifact.check()
    check_folder(space, SPACE)
    if not flags.no_push:
        check_can_push(flags.organisation)
    for model in flags.sense_model, flags.chat_model:
        read_config(model)
    require("gradio", "demo")

    # All is built before anything is pushed, so that a failed build publishes nothing.
    count = len(artifacts) + 1
    for number, artifact in enumerate(artifacts, start=1):
        is_built = artifact.folder.exists()
        print(f"[{number}/{count}] {'Keeping' if is_built else 'Building'} {artifact.folder}", flush=True)
        if not is_built:
            artifact.build()
    print(f"[{count}/{count}] Writing {space}", flush=True)
    senses, guard = (f"{flags.organisation}/{artifact.folder.name}" for artifact in artifacts[:2])
    space_files = write_space(space, flags.chat_model, guard, senses)
    if flags.no_push:
        print("Nothing was pushed. Run the same without --no_push to publish it.")
        return

    def send(folder: Path, kind: Kind, files: dict[str, Path], space_sdk: str | None = None) -> None:
        repository = Repository(f"{flags.organisation}/{folder.name}", flags.private or None, space_sdk=space_sdk)
        print(f"Pushing {repository.id}", flush=True)
        message = f"Publish from {DISTRIBUTION} {metadata.version(DISTRIBUTION)}"
        commit = push(repository, kind, files, message, reads=[language_guard.FILE], retry=RETRY)
        print(f"pushed: {commit.commit_url}", flush=True)

    for artifact in artifacts:
        send(artifact.folder, artifact.kind(artifact.folder), artifact.files())
    send(space, SPACE, space_files, "gradio")  # Last, since it starts at once and loads the senses.
    if flags.private:
        print("To read private senses, the Space needs a secret named HF_TOKEN. Add one in its settings.")


def main(argv: Sequence[str]) -> None:
    with one_line_errors("publish"):
        publish(Parser("python scripts/publish.py", __doc__, FLAGS).parse_args(argv))


if __name__ == "__main__":
    main(sys.argv[1:])
