"""Push a run to the Hub: the files that its model consists of, and nothing else that lies in its folder."""

import shlex
import warnings
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from huggingface_hub import CommitInfo
from transformers import Trainer

from acros.adapters import ADAPTER, config_file
from acros.trainer.checkpoints import STATE_FILE
from acros.trainer.run_record import ARGUMENTS_FILE
from configuration_acros import AcrosConfig
from hub_acros import Repository, push, pushing
from saving_acros import CHECKPOINT, CODE_FILES, tokenizer_files, warn_of_local_backbone
from storage_acros import CARD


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


class Publishing(Trainer):
    """The part of a trainer that pushes. A refused push leaves the local files as they are."""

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
