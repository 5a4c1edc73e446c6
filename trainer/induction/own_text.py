"""Text that the backbone writes for its reader to learn from, where the user has none or too little."""

import itertools
import math
import random
from collections.abc import Iterable

import torch
from tqdm.auto import tqdm
from transformers import GenerationConfig, PreTrainedTokenizerBase

from acros.senses.passages import passage_spans
from acros.senses.words import dictionary_words
from modeling_acros import AcrosForCausalLM

OPENINGS = ("The", "A", "She saw the", "He had a", "We need a", "They took the")  # Each is followed by a word.
WRITTEN_TOKENS = 28  # after each opening
WRITTEN_AT_ONCE = 128


def count_tokens(tokenizer: PreTrainedTokenizerBase, texts: Iterable[str], most: int) -> int:
    """Return the number of tokens in `texts`, or `most` as soon as there are that many."""
    total = 0
    for text in texts:
        for start, end in passage_spans(text):
            total += len(tokenizer.encode(text[start:end]))
            if total >= most:
                return most
    return total


@torch.no_grad()
def write_texts(
    model: AcrosForCausalLM, tokenizer: PreTrainedTokenizerBase, tokens: int, seed: int, progress: bool = True
) -> list[str]:
    """Return about `tokens` tokens of short texts that the backbone samples, each about another of its words."""
    rng = random.Random(seed)
    words = list(dictionary_words(tokenizer))
    rng.shuffle(words)
    subjects = list(itertools.islice(itertools.cycle(words), math.ceil(tokens / WRITTEN_TOKENS)))
    ends = model.generation_config.eos_token_id
    sampling = GenerationConfig(
        do_sample=True,
        top_k=50,
        max_new_tokens=WRITTEN_TOKENS,
        min_new_tokens=WRITTEN_TOKENS,
        eos_token_id=ends,
        pad_token_id=0,
    )
    batches = [subjects[start : start + WRITTEN_AT_ONCE] for start in range(0, len(subjects), WRITTEN_AT_ONCE)]
    texts = []
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        for batch, opening in zip(tqdm(batches, "Writing text", disable=not progress), itertools.cycle(OPENINGS)):
            ids = torch.tensor([[*tokenizer.encode(opening), word] for word in batch], device=model.device)
            written = model.backbone.generate(ids, attention_mask=torch.ones_like(ids), generation_config=sampling)
            texts += tokenizer.batch_decode(written, skip_special_tokens=True)
    rng.shuffle(texts)
    return texts
