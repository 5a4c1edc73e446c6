"""XL-Sum: summarise an article greedily, and score the overlap, the repetition and the copying."""

import statistics
import unicodedata
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import regex
import torch
from tqdm.auto import tqdm

from acros_common.data.records import read_columns
from acros_common.extras import require
from acros_common.languages import language_code
from acros_common.models.batching import context_length, similar_lengths
from acros_common.models.generation import generate_tokens
from acros_common.repetition import ngrams, repetition
from acros_common.results import Result

# The prompt's words for "article" and "summary", and the language's configuration on the Hub.
LANGUAGES = {
    "en": ("Article", "Summary", "english"),
    "id": ("Artikel", "Ringkasan", "indonesian"),
    "sw": ("Makala", "Muhtasari", "swahili"),
    "tr": ("Haber", "Özet", "turkish"),
}
INPUT_TOKENS, TOKENS_A_BATCH = 512, 8192
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Myanmar}"
WORD = regex.compile(rf"(?V1)[{UNSPACED}]\p{{M}}*|[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]+")


def read_articles(source: Any, language: str, config_name: str | None = None, **options: Any) -> list[tuple[str, str]]:
    """(text, summary) pairs, from the publisher's file or a Hub dataset's test split."""
    articles, config_name = [], config_name or LANGUAGES.get(language_code(language), (None,))[-1]
    for line, (text, summary) in read_columns(source, [("text",), ("summary",)], "test", config_name, **options):
        if not all(isinstance(value, str) and value.strip() for value in (text, summary)):
            raise ValueError(f"{source}, row {line}: an article needs a text and a summary")
        articles.append((text, summary))
    return articles


def prompt_labels(language: str, labels: Sequence[str] | None) -> Sequence[str]:
    if not labels and language_code(language) not in LANGUAGES:
        raise ValueError(f"no prompt is known for {language!r}; give its words for article and summary with --labels")
    return labels or LANGUAGES[language_code(language)][:2]


def words(text: str) -> list[str]:
    """In any script; rouge-score's own tokenizer keeps only a-z and digits. Unspaced scripts give their letters."""
    return WORD.findall(unicodedata.normalize("NFKC", text).replace("İ", "i").casefold())


def score(articles: Sequence[tuple[str, str]], outputs: Sequence[str]) -> Result:
    """Means over articles, but for chrF++, which is the corpus's."""
    scoring = require("rouge_score.rouge_scorer", "downstream")
    rouge = scoring.RougeScorer(["rougeL"], tokenizer=SimpleNamespace(tokenize=words))
    rows: list[dict[str, Any]] = []
    for index, ((text, summary), output) in enumerate(zip(articles, outputs, strict=True)):
        grams, in_article = ngrams(words(output), 4), set(ngrams(words(text), 4))
        scores = {
            "rouge_l": float(rouge.score(summary, output)["rougeL"].fmeasure),
            "empty": float(not output.strip()),
            "rep_3g": repetition(words(output)),
            "copy_4g": sum(gram in in_article for gram in grams) / max(len(grams), 1),
        }
        rows.append({"id": index, "output": output, "scores": scores})
    figures = {name: statistics.fmean(row["scores"][name] for row in rows) for name in rows[0]["scores"]}
    chrf = require("sacrebleu", "downstream").corpus_chrf(outputs, [[summary for _, summary in articles]], word_order=2)
    return Result("xlsum", {"model": {**figures, "chrf++": chrf.score}}, rows)


@torch.no_grad()
def evaluate(
    model: Any,
    tokenizer: Any,
    articles: Sequence[tuple[str, str]],
    language: str,
    labels: Sequence[str] | None = None,
    max_new_tokens: int = 80,
    progress: bool = True,
) -> Result:
    """A long article loses its end, never the label that asks for the summary."""
    before, after = prompt_labels(language, labels)
    score(articles[:1], [""])  # A missing extra shows before the long work.
    ending = tokenizer(f"\n{after}:", add_special_tokens=False)["input_ids"]
    room = min(INPUT_TOKENS, (context_length(model) or 10**9) - max_new_tokens) - len(ending)
    if room < 1:
        raise ValueError(f"max_new_tokens={max_new_tokens} leaves this model no room for the article; lower it")
    starts = tokenizer([f"{before}: {text.strip()}" for text, _ in articles], verbose=False)["input_ids"]
    prompts, outputs = [start[:room] + ending for start in starts], [""] * len(articles)
    greedy = {"num_beams": 1, "use_cache": True, "pad_token_id": tokenizer.eos_token_id}
    for batch in tqdm(list(similar_lengths(prompts, TOKENS_A_BATCH)), "Summaries", disable=not progress, leave=False):
        new = generate_tokens(
            model, tokenizer, [prompts[index] for index in batch], max_new_tokens=max_new_tokens, **greedy
        )
        for index, output in zip(batch, tokenizer.batch_decode(new, skip_special_tokens=True), strict=True):
            outputs[index] = output.strip()
    return score(articles, outputs)
