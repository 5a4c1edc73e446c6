"""A chat model's answers to the same questions under many vectors.

A template can be longer than an answer. Steering starts at its last token, so the rest is read once for all vectors.
"""

from collections.abc import Sequence

import torch
from transformers import DynamicCache, PreTrainedModel, PreTrainedTokenizerBase

from acros_common.json_types import JsonObject
from acros_common.models.batching import pad
from acros_common.models.generation import greedy_options, pad_token, shareable_cache
from backbone_acros import CACHE_NAME
from langfir.vector import SteeringVector
from langfir.vector.chats import as_messages, encode_chat
from langfir.vector.generation import Completion, complete

TEMPLATE_KWARGS = {"enable_thinking": False}  # Or the few tokens that are judged would all be thoughts.


class Answerer:
    """Puts questions to `model` through the chat template of `tokenizer`."""

    def __init__(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
        self.model = model
        self.tokenizer = tokenizer
        self.shares_prompts = self._prefill([[0, 0]]) is not None

    def tokens_read(self, question: str, vectors: int) -> int:
        """Return how many tokens the model reads before it answers `question` under that many `vectors`."""
        return len(self._encode(question)) * (1 if self.shares_prompts else vectors)

    def answers(
        self, questions: Sequence[str], vectors: Sequence[SteeringVector | None], new_tokens: int, progress: str | None
    ) -> list[list[Completion]]:
        """Return, for each of `vectors`, its answer to each of `questions`. They are generated as one batch."""
        rows = [vector for vector in vectors for _ in questions]
        options: JsonObject = {"max_new_tokens": new_tokens}
        cache = self._prefill([self._encode(question) for question in questions]) if self.shares_prompts else None
        if cache is not None:
            cache.reorder_cache(torch.arange(len(questions), device=self.model.device).repeat(len(vectors)))
            options |= {CACHE_NAME: cache, "use_cache": True}
        answers = complete(
            self.model,
            self.tokenizer,
            list(questions) * len(vectors),
            rows,
            chat=True,
            chat_template_kwargs=TEMPLATE_KWARGS,
            batch_size=len(rows),
            progress=progress,
            **options,
        )
        return [answers[start : start + len(questions)] for start in range(0, len(rows), len(questions))]

    def _encode(self, question: str) -> list[int]:
        return encode_chat(self.tokenizer, as_messages(question), TEMPLATE_KWARGS)

    def _prefill(self, sequences: list[list[int]]) -> DynamicCache | None:
        """Return the KV cache of all but the last token of each of `sequences`, if its rows can be shared out."""
        if self.model.generation_config.cache_implementation:  # `generate` then takes no cache but its own.
            return None
        inputs = pad([ids[:-1] for ids in sequences], self.model.device, side="left")
        output = self.model.generate(
            **inputs,
            **greedy_options(self.model),
            max_new_tokens=1,
            pad_token_id=pad_token(self.model, self.tokenizer),
            use_cache=True,
            return_dict_in_generate=True,
        )
        return shareable_cache(output)
