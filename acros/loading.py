"""Load a model by name, plain or ACROS, without ever running a repository's code."""

from pathlib import Path
from typing import Any

import torch
from huggingface_hub import constants
from huggingface_hub.errors import LocalEntryNotFoundError
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from acros.adapters import adapter_base, merge_adapter
from acros_common.hub import hub_options, is_hub_id


def read_config(name: str) -> Any:
    path = Path(name)
    if path.exists() and not (path / "config.json").is_file():
        raise FileNotFoundError(f"{name} has no config.json; give the folder of a saved model, or a Hub id")
    if not path.exists() and not is_hub_id(name, needs_owner=False):
        raise FileNotFoundError(f"no such folder: {name}; give the folder of a saved model, or a Hub id")
    try:
        return AutoConfig.from_pretrained(name, trust_remote_code=False, **hub_options(name))
    except OSError as error:
        if not isinstance(error.__cause__, LocalEntryNotFoundError):
            raise
        raise OSError(
            f"could not reach {name} at {constants.ENDPOINT}, and it is not cached; check the network"
        ) from error


def load_model(
    name: str, dtype: str = "float32", device: str | None = None, base: str | None = None
) -> tuple[Any, Any]:
    """The model, on the best device unless one is named, and its tokenizer.

    An adapter from `acros adapt` is merged into its base, or into `base` if that has moved.
    """
    try:
        config = read_config(name)
    except (OSError, ValueError):
        if (recorded := adapter_base(name)) is None:
            raise
        if not base and (not recorded or (Path(recorded).is_absolute() and not Path(recorded).exists())):
            raise FileNotFoundError(
                f"the base of the adapter {name} is not at {recorded!r}; name it with `acros merge --base`"
            ) from None
        model, tokenizer = load_model(base or recorded, dtype, device)
        return merge_adapter(model, name).eval(), tokenizer
    available = ["cpu"]
    if torch.accelerator.is_available():
        kind = str(torch.accelerator.current_accelerator())
        available = [kind, *(f"{kind}:{index}" for index in range(torch.accelerator.device_count())), "cpu"]
    if device not in (None, *available):
        raise ValueError(f"device={device!r}, but this machine has {', '.join(available)}; use one of these")
    options = {"trust_remote_code": False, **hub_options(name)}
    tokenizer = AutoTokenizer.from_pretrained(name, **options)
    model = AutoModelForCausalLM.from_pretrained(name, config=config, dtype=dtype, **options)
    return model.to(device or available[0]).eval(), tokenizer
