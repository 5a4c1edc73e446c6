"""What a model writes in each language, which a run shows before and after."""

from collections.abc import Sequence

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros_common.data.pairs import Pair
from acros_common.models.batching import context_length
from acros_common.models.generation import generate_rows
from acros_common.models.tokenizing import decode_continuation, encode_texts

TARGET_PROMPTS = 3
# A card may be published, so it quotes no more of the user's text than this.
PROMPT_WORDS = 3
PROMPT_CHARACTERS = 30
NEW_TOKENS = 32


def continuations(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, pairs: Sequence[Pair]) -> dict[str, str]:
    """Return the greedy continuation of each prompt: the first words of a few targets, and of one source."""
    targets = [target for _, target in pairs[:: max(1, len(pairs) // TARGET_PROMPTS)]][:TARGET_PROMPTS]
    prompts = [" ".join(text.split()[:PROMPT_WORDS])[:PROMPT_CHARACTERS] for text in (*targets, pairs[0][0])]
    room = (context_length(model) or 4 * NEW_TOKENS) // 2
    ids = encode_texts(tokenizer, prompts, room)
    rows = generate_rows(model, tokenizer, ids, max_new_tokens=min(NEW_TOKENS, room))
    written = [decode_continuation(tokenizer, prompt, row.tokens) for prompt, row in zip(ids, rows, strict=True)]
    return dict(zip(prompts, written, strict=True))
