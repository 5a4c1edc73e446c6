"""Greedy translations of the same prompts under many vectors.

Steering starts at a prompt's last token, so the rest of each prompt is read once for all vectors. Rows of several
vectors share a batch, and leave it when their line ends.

Shapes: B batch, T tokens.
"""

import copy
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor
from transformers import DynamicCache, PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import ModelOutput

from acros_common.json_types import JsonObject
from acros_common.models.batching import check_lengths, pad
from acros_common.models.generation import end_tokens, greedy_options, pad_token, shareable_cache
from acros_common.models.tokenizing import encode_texts
from backbone_acros import CACHE_NAME
from langfir.activations.residuals import evaluating
from langfir.clamp.benchmarking import past_first_tokens
from langfir.metrics import first_line
from langfir.vector.generation import generate
from langfir.vector.steering_vector import SteeringVector

FEWEST_PROMPTS = 10  # in a batch; fewer would pad less, and finish cells more seldom
TOKENS_PER_STAGE = 6  # between looks at which rows are done


def translate(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    prompts: Sequence[str],
    vectors: Sequence[SteeringVector | None],
    max_new_tokens: int,
    batch_size: int,
) -> Iterator[list[str]]:
    """Yield, for each of `vectors` in turn, the first line that follows each prompt. None steers nothing."""
    sequences = encode_texts(tokenizer, prompts)
    check_lengths(model, sequences, max_new_tokens)
    prompts_per_batch = min(len(prompts), batch_size, max(FEWEST_PROMPTS, batch_size // len(vectors)))
    vectors_per_batch = batch_size // prompts_per_batch

    by_length = sorted(range(len(prompts)), key=lambda index: len(sequences[index]))
    batches = []
    for start in range(0, len(prompts), prompts_per_batch):
        indices = by_length[start : start + prompts_per_batch]
        batches.append(_PromptBatch(model, tokenizer, {index: sequences[index] for index in indices}))

    for start in range(0, len(vectors), vectors_per_batch):
        group = vectors[start : start + vectors_per_batch]
        lines: dict[_Translation, str] = {}
        for batch in batches:
            lines |= batch.first_lines(group, max_new_tokens)
        for vector in range(len(group)):
            yield [lines[_Translation(vector, prompt)] for prompt in range(len(prompts))]


class _Translation(NamedTuple):
    """One row of a batch: which vector steers which prompt, by their indices."""

    vector: int
    prompt: int


class _PromptBatch:
    """Prompts of similar lengths, by their indices, and the model's KV cache of all but their last tokens."""

    def __init__(
        self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, sequences: dict[int, list[int]]
    ) -> None:
        self.model = model
        self.tokenizer = tokenizer
        self.prompts = list(sequences)
        self.end_tokens = end_tokens(model, tokenizer)
        inputs = pad(list(sequences.values()), model.device, "left")
        self.token_ids = inputs["input_ids"]
        self.mask = inputs["attention_mask"]
        self.cache = self._prefill()

    def first_lines(self, vectors: Sequence[SteeringVector | None], max_new_tokens: int) -> dict[_Translation, str]:
        """Return the first line that follows each prompt under each of `vectors`."""
        token_ids = self.token_ids
        mask = self.mask
        cache = copy.deepcopy(self.cache)
        prompt_length = token_ids.shape[1]
        tokens_left = max_new_tokens

        later_vectors = [past_first_tokens(vector) for vector in vectors]
        lines = {}
        running = [_Translation(vector, prompt) for vector in range(len(vectors)) for prompt in self.prompts]
        # The rows of the last stage that the next one continues. At first, each prompt's row once for each vector.
        rows = list(range(len(self.prompts))) * len(vectors)
        while running and tokens_left > 0:
            stage_tokens = tokens_left
            if cache is not None:
                cache.reorder_cache(token_ids.new_tensor(rows))
                stage_tokens = min(tokens_left, TOKENS_PER_STAGE)
            row_vectors = [vectors[translation.vector] for translation in running]
            token_ids = self._generate(row_vectors, token_ids[rows], mask[rows], cache, stage_tokens).sequences
            written = token_ids.shape[1] - mask.shape[1]
            mask = F.pad(mask[rows], (0, written), value=1)
            tokens_left -= written
            vectors = later_vectors  # Each stage is a new call of `generate`, but no new answer.

            rows = []
            for row, translation in enumerate(running):
                line, finished = self._read_line(token_ids[row, prompt_length:].tolist())
                lines[translation] = line
                if not finished:
                    rows.append(row)
            running = [running[row] for row in rows]
        return lines

    def _prefill(self) -> DynamicCache | None:
        """Return the KV cache of all but the prompts' last tokens, or None if its rows cannot be shared out.

        A recurrent model's state cannot, so it reads each prompt again and runs in one stage.
        """
        output = self._generate(None, self.token_ids[:, :-1], self.mask[:, :-1], cache=None, new_tokens=1)
        return shareable_cache(output)

    def _read_line(self, new_tokens: list[int]) -> tuple[str, bool]:
        """Return the first line so far, and whether a line break or an end token has finished it."""
        text_tokens = list(itertools.takewhile(lambda token: token not in self.end_tokens, new_tokens))
        text = self.tokenizer.decode(text_tokens, skip_special_tokens=True)
        finished = len(text_tokens) < len(new_tokens) or "\n" in text.lstrip()
        return first_line(text), finished

    def _generate(
        self,
        vectors: Sequence[SteeringVector | None] | None,
        token_ids: Tensor,
        mask: Tensor,
        cache: DynamicCache | None,
        new_tokens: int,
    ) -> ModelOutput:
        """Continue `token_ids` (B,T), each row under its own vector. `cache` is extended in place."""
        options: JsonObject = {
            **greedy_options(self.model),
            "max_new_tokens": new_tokens,
            "pad_token_id": pad_token(self.model, self.tokenizer),
            "use_cache": True,
            "return_dict_in_generate": True,
        }
        if cache is not None:
            options[CACHE_NAME] = cache
        with evaluating(self.model):
            return generate(self.model, vectors, input_ids=token_ids, attention_mask=mask, guard=False, **options)
