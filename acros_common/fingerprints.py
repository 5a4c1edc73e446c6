"""Digests of data, tokenizers and weights, since a name may come to mean another text, tokenizer or model."""

import hashlib
import json
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase

PROBE = " The Café's 12 naïve\tcats,\n银行 은행!"  # It shows a change of normalisation, or of the special tokens.


def digest_of(values: Iterable[object]) -> str:
    """Return a digest of JSON values and their order. They are read one at a time."""
    digest = hashlib.sha256()
    for value in values:
        digest.update(digested_form(value))
    return digest.hexdigest()


def digested_form(value: object) -> bytes:
    """Return the bytes that stand for one JSON value in `digest_of`."""
    return json.dumps(value).encode() + b"\n"


def tokenizer_digest(tokenizer: PreTrainedTokenizerBase) -> str:
    """Return a digest of the vocabulary, and of how a text is encoded."""
    return digest_of([sorted(tokenizer.get_vocab().items()), tokenizer(PROBE)["input_ids"], tokenizer.eos_token_id])


def weights_digest(weights: Iterable[Tensor]) -> str:
    """Return a digest of every bit of `weights`, but for those that are offloaded."""
    digest = hashlib.sha256()
    for weight in weights:
        if not weight.is_meta:
            digest.update(weight.data.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def module_digest(module: nn.Module) -> str:
    """Return a digest of every weight of `module`, with its name, precision and shape."""
    weights = module.state_dict()
    if any(weight.is_meta for weight in weights.values()):
        raise ValueError("offloaded weights cannot be told from another model's; load the whole model into memory")
    layout = [[name, str(weight.dtype), weight.shape] for name, weight in weights.items()]
    return digest_of([layout, weights_digest(weights.values())])
