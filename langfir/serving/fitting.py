"""From a vector and some prompts to an adapter, and a measure of its fit."""

import itertools
import random
import warnings
from collections.abc import Iterable
from typing import NamedTuple

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros_common.data.files import StrPath
from acros_common.samples import sample_path
from langfir.activations.layers import find_blocks
from langfir.activations.residuals import evaluating
from langfir.checking.answering import read_prompts
from langfir.serving.descent import descend
from langfir.serving.factors import Factors
from langfir.serving.fidelity import Fidelity, measure
from langfir.serving.outlets import find_outlets
from langfir.serving.regression import regress
from langfir.serving.transcripts import as_batch, encode_prompts, write_transcripts
from langfir.vector import SteeringVector

Prompts = StrPath | Iterable[object] | None

RANK = 16  # vLLM's default limit
GRADIENT_STEPS = 100
PROMPT_COUNT = 64
HOLD_OUT_EVERY = 8
PROMPT_TOKENS = 48  # of a prompt's own. All the prompts are one batch, so one long one would pad the rest.


class FittedAdapter(NamedTuple):
    """The factors of each layer, how closely they follow the hooks, and the `positions` that those hooks steered."""

    factors: list[Factors]
    fidelity: Fidelity
    positions: str


def choose_prompts(prompts: Prompts = None) -> list[str]:
    """Return the prompts to fit on, shuffled: the user's first ones, and embedded ones where those are too few."""
    own = [] if prompts is None else list(itertools.islice(read_prompts(prompts), PROMPT_COUNT))
    embedded = read_prompts(sample_path("export_prompts.txt"))
    chosen = list(dict.fromkeys([*own, *embedded]))[:PROMPT_COUNT]
    random.Random(0).shuffle(chosen)
    return chosen


def fit_adapter(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    vector: SteeringVector,
    prompts: Prompts,
    rank: int,
    strength: float,
    progress: bool,
) -> FittedAdapter:
    """Return an adapter that steers `model` as `vector` does. Warn if it follows the vector poorly."""
    interventions = vector.interventions(model, strength=strength)
    sequences = encode_prompts(tokenizer, [_shortened(tokenizer, prompt) for prompt in choose_prompts(prompts)])
    # Weights can see a template's turns, but not where a plain prompt ends.
    positions = "last" if tokenizer.chat_template else "all"
    to_hold_out = len(sequences) // HOLD_OUT_EVERY

    with evaluating(model):
        layers = range(vector.layer, len(find_blocks(model)))
        outlets = find_outlets(model, layers, max(sequences, key=len))
        fit_on, held_out = write_transcripts(model, tokenizer, vector, sequences, to_hold_out, positions, strength)
        factors = regress(model, outlets, interventions, as_batch(fit_on, positions, model.device), rank, progress)
        if not all(outlet.is_linear for outlet in outlets):
            factors = descend(model, factors, interventions, fit_on, positions, GRADIENT_STEPS, progress)
        fidelity = measure(model, factors, interventions, as_batch(held_out, positions, model.device))

    if fidelity.is_poor:
        warnings.warn(f"a poor fit: {fidelity}; try a higher rank, or prompts like your users'", stacklevel=3)
    return FittedAdapter(factors, fidelity, positions)


def _shortened(tokenizer: PreTrainedTokenizerBase, prompt: str) -> str:
    ids = tokenizer.encode(prompt, add_special_tokens=False, verbose=False)
    return prompt if len(ids) <= PROMPT_TOKENS else tokenizer.decode(ids[:PROMPT_TOKENS])
