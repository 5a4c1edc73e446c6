"""Save a run, and push it to the Hub.

A full disk or a kill loses nothing that the output folder held. A push sends the files that the model consists of, and
nothing else that lies in its folder.
"""

import json
import shlex
import shutil
import warnings
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from huggingface_hub import CommitInfo
from torch import Tensor
from torch.nn.modules.module import _IncompatibleKeys
from transformers import Trainer

from acros.adapters import ADAPTER, config_file, write_adapter
from acros.trainer.checkpoints import (
    ARGUMENTS_FILE,
    RECORD_FILE,
    RECORD_KEY,
    SET_ASIDE_PREFIX,
    STATE_FILE,
    RunRecord,
    is_overwritten,
    is_whole,
    mark_overwritten,
)
from acros.trainer.output_folder import RUN
from configuration_acros import AcrosConfig
from hub_acros import Repository, push, pushing
from saving_acros import CHECKPOINT, CODE_FILES, tokenizer_files, warn_of_local_backbone
from storage_acros import CARD, OWN_NAME, writing_file, writing_folder


class SafeSaving(Trainer):
    """The part of a trainer that saves and pushes.

    A file is replaced only once its successor is whole, and a refused push leaves the local files as they are.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._overwritten_checkpoints: list[Path] = []
        self._record: RunRecord | None = None
        self._suspended_arguments: dict[str, int | None] = {}

    def save_state(self) -> None:
        """Write the Trainer's state, with its logs, to the output folder."""
        if self.is_world_process_zero():
            with writing_file(Path(self.args.output_dir, STATE_FILE), OWN_NAME) as scratch:
                self.state.save_to_json(str(scratch))

    def _save(self, output_dir: str | None = None, state_dict: dict[str, Tensor] | None = None) -> None:
        if not self.args.should_save:
            return
        folder = Path(output_dir or self.args.output_dir)
        arguments = {**self.args.to_dict(), **self._suspended_arguments}
        if self._record is not None and folder == self._checkpoint_folder:
            arguments[RECORD_KEY] = RECORD_FILE
        with writing_folder(folder, RUN) as scratch:
            self.processing_class.save_pretrained(scratch)
            (scratch / ARGUMENTS_FILE).write_text(json.dumps(arguments, indent=2), encoding="utf-8")
            if hasattr(self.model, "peft_config"):
                write_adapter(self.model, scratch, state_dict)
            else:
                self.model.save_pretrained(scratch, state_dict=state_dict, save_backbone=self.args.save_backbone)

    def _issue_warnings_after_load(self, load_result: _IncompatibleKeys) -> None:
        """A checkpoint of the pathway alone is meant to lack the backbone."""
        missing = [name for name in load_result.missing_keys if self.args.save_backbone or "pathway." in name]
        super()._issue_warnings_after_load(load_result._replace(missing_keys=missing))

    @property
    def _checkpoint_folder(self) -> Path:
        return Path(self.args.output_dir, f"checkpoint-{self.state.global_step}")

    def _save_rng_state(self, output_dir: str) -> None:
        """These are a checkpoint's last tensors. The record follows them, before the state that makes it whole."""
        super()._save_rng_state(output_dir)
        self.accelerator.wait_for_everyone()
        if self.args.should_save and self._record is not None:
            replace(self._record, rows_checksum=self._rows_checksum()).save(Path(output_dir))

    def _rows_checksum(self) -> int | None:
        """Of the rows trained on so far, for a trainer whose data may be too long to fingerprint whole."""
        return None

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        folder = self._checkpoint_folder
        guard = rewriting_checkpoint(folder) if self.args.should_save else nullcontext()
        with guard, self._without_rotation() if self._overwritten_checkpoints else nullcontext():
            self.accelerator.wait_for_everyone()
            super()._save_checkpoint(*args, **kwargs)
        self._drop_overwritten_checkpoints()

    @contextmanager
    def _without_rotation(self) -> Iterator[None]:
        """Beside an overwritten run's later steps, the Trainer would delete this run's first checkpoint."""
        self._suspended_arguments["save_total_limit"] = self.args.save_total_limit
        self.args.save_total_limit = None
        try:
            yield
        finally:
            self.args.save_total_limit = self._suspended_arguments.pop("save_total_limit")

    def _overwrite(self, checkpoints: list[Path]) -> None:
        """From now on no resume takes them, however this run ends."""
        if self.args.should_save:
            self._overwritten_checkpoints = checkpoints
            for checkpoint in checkpoints:
                mark_overwritten(checkpoint)

    def _drop_overwritten_checkpoints(self) -> None:
        """An overwritten run's checkpoints go once something whole has been saved in their place."""
        while self._overwritten_checkpoints:
            folder = self._overwritten_checkpoints.pop()
            if is_overwritten(folder):  # If not, this run has saved its own under that name.
                (folder / STATE_FILE).unlink(missing_ok=True)  # A kill must not leave it whole and unmarked.
                shutil.rmtree(folder)

    def create_model_card(self, *args: Any, **kwargs: Any) -> None:
        """Do nothing. Every save writes the model's own card, which the Trainer's generic one must not replace."""

    def init_hf_repo(self, *args: Any, **kwargs: Any) -> None:
        """Create the repository, as the Trainer does before the first step."""
        with pushing(self.args.hub_model_id or "the Hub", "run the same again"):
            super().init_hf_repo(*args, **kwargs)

    def push_to_hub(
        self,
        commit_message: str | None = "End of training",
        blocking: bool = True,
        token: str | None = None,
        revision: str | None = None,
        private: bool | None = None,
        **card_fields: object,
    ) -> CommitInfo | Future[CommitInfo] | None:
        """Save the model and push it. If that fails, the error says how to send it later.

        The arguments are those of `Trainer.push_to_hub`, but the card is the model's own.
        """
        self.save_model(_internal_call=True)
        if not self.is_world_process_zero():
            return None
        repository = self._repository(token, revision, private)
        folder = Path(self.args.output_dir)
        command = ["acros", "push", repository.id, str(folder.absolute())]  # Training again would be refused.
        command += ["--revision", repository.revision] if repository.revision else []
        command += ["--private"] if repository.private else []
        arguments = (repository, folder, commit_message or "End of training", f"run `{shlex.join(command)}`")
        return push_run(*arguments) if blocking else ThreadPoolExecutor(1).submit(push_run, *arguments)

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        if not self.is_world_process_zero() or self.args.hub_strategy == "end":
            return
        message = f"Training in progress, step {self.state.global_step}"
        try:
            push_run(self._repository(), Path(checkpoint_folder), message, "wait for the next save: the run goes on")
        except OSError as error:
            warnings.warn(str(error), stacklevel=2)

    def _repository(
        self, token: str | None = None, revision: str | None = None, private: bool | None = None
    ) -> Repository:
        args = self.args
        name = self.hub_model_id or args.hub_model_id or Path(args.output_dir).absolute().name
        is_private = args.hub_private_repo if private is None else private
        return Repository(name, is_private, token or args.hub_token, revision or args.hub_revision)


def push_run(repository: Repository, folder: Path, message: str, retry: str = "push again") -> CommitInfo:
    """Push the checkpoint or adapter in `folder`, with its tokenizer, card, settings and log."""
    kind = ADAPTER if ADAPTER.fills(folder) else CHECKPOINT
    if not kind.fills(folder):
        raise FileNotFoundError(f"{folder} holds no ACROS checkpoint or adapter; give a run's --output_dir")
    config = AcrosConfig.from_json_file(config_file(folder))
    patterns = [
        *kind.parts,
        *CODE_FILES,
        *tokenizer_files(folder, config),
        "generation_config.json",
        ARGUMENTS_FILE,
        STATE_FILE,
    ]
    if kind.has_card(folder):  # Any other README.md is the user's own.
        patterns.append(CARD)
    files = {path.relative_to(folder).as_posix(): path for pattern in patterns for path in folder.glob(pattern)}
    warn_of_local_backbone(folder)
    return push(repository, kind, files, message, retry=retry)


@contextmanager
def rewriting_checkpoint(folder: Path) -> Iterator[None]:
    """Set an older checkpoint of the same step aside while a new one is written, and put it back if that fails."""
    aside = folder.with_name(SET_ASIDE_PREFIX + folder.name)
    if is_whole(folder):
        shutil.rmtree(aside, ignore_errors=True)
        folder.rename(aside)
    else:
        shutil.rmtree(folder, ignore_errors=True)  # What a killed save left, perhaps of an overwritten run.
    try:
        yield
    except BaseException as error:
        if is_whole(folder):  # Stopped in the push or the tidying that follow the save.
            raise
        shutil.rmtree(folder, ignore_errors=True)
        if aside.exists():
            aside.rename(folder)
        if isinstance(error, RuntimeError):  # torch.save's word for a full disk
            raise OSError(f"could not write {folder} ({error}); free some space, and resume the run") from error
        raise
    finally:
        if is_whole(folder):
            shutil.rmtree(aside, ignore_errors=True)
