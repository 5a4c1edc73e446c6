"""XL-Sum: summarise an article greedily, and score the overlap, the repetition and the copying."""

import statistics
import unicodedata
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import regex
import torch
from tqdm.auto import tqdm
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros_common.data.tables import Source, read_columns
from acros_common.extras import require
from acros_common.json_types import JsonObject
from acros_common.languages import language_code
from acros_common.models.batching import context_length, similar_lengths
from acros_common.models.generation import generate_rows
from acros_common.models.tokenizing import encode_texts
from acros_common.repetition import ngrams, repetition
from acros_common.results import Result

Article = tuple[str, str]  # Its text and its summary.


class Edition(NamedTuple):
    """XL-Sum in one language."""

    labels: tuple[str, str]  # The prompt's words for "article" and "summary".
    config_name: str  # on the Hub


LANGUAGES = {
    "en": Edition(("Article", "Summary"), "english"),
    "id": Edition(("Artikel", "Ringkasan"), "indonesian"),
    "sw": Edition(("Makala", "Muhtasari"), "swahili"),
    "tr": Edition(("Haber", "Özet"), "turkish"),
}
INPUT_TOKENS = 512
TOKENS_A_BATCH = 8192
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Myanmar}"
# One letter of an unspaced script with its marks, or a run of other letters, marks and digits.
WORD = regex.compile(rf"(?V1)[{UNSPACED}]\p{{M}}*|[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]+")


def read_articles(source: Source, language: str, config_name: str | None = None, **options: Any) -> list[Article]:
    """Return (text, summary) pairs, from the publisher's file, a list of records or a Hub dataset's test split.

    `config_name` is the Hub dataset's, by default XL-Sum's for `language`. `options` are a table's `encoding` and
    `delimiter`.
    """
    if not config_name:
        edition = LANGUAGES.get(language_code(language))
        config_name = edition.config_name if edition else None
    articles = []
    for line, (text, summary) in read_columns(source, [("text",), ("summary",)], "test", config_name, **options):
        if not all(isinstance(value, str) and value.strip() for value in (text, summary)):
            raise ValueError(f"{source}, row {line}: an article needs a text and a summary")
        articles.append((text, summary))
    return articles


@torch.no_grad()
def evaluate(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    articles: Sequence[Article],
    language: str,
    labels: Sequence[str] | None = None,
    max_new_tokens: int = 80,
    progress: bool = True,
) -> Result:
    """Summarise each of `articles` greedily, and return the figures of `score`.

    `labels` are the prompt's words for "article" and "summary", by default those of `language`.

    Example:
        >>> articles = read_articles("indonesian_test.jsonl", "id")
        >>> evaluate(model, tokenizer, articles, "id").metrics["model"]["rouge_l"]
    """
    labels = prompt_labels(language, labels)
    score(articles[:1], [""])  # A missing extra shows before the long work.
    prompts = _prompts(model, tokenizer, [text for text, _ in articles], labels, max_new_tokens)

    outputs = [""] * len(articles)
    batches = list(similar_lengths(prompts, TOKENS_A_BATCH))
    for indices in tqdm(batches, "Summaries", disable=not progress, leave=False):
        rows = generate_rows(
            model,
            tokenizer,
            [prompts[index] for index in indices],
            max_new_tokens=max_new_tokens,
            use_cache=True,
        )
        summaries = tokenizer.batch_decode([row.tokens for row in rows], skip_special_tokens=True)
        for index, summary in zip(indices, summaries, strict=True):
            outputs[index] = summary.strip()
    return score(articles, outputs)


def prompt_labels(language: str, labels: Sequence[str] | None) -> Sequence[str]:
    """Return the prompt's words for "article" and "summary": `labels` if given, or else those of `language`."""
    if labels:
        return labels
    code = language_code(language)
    if code not in LANGUAGES:
        raise ValueError(f"no prompt is known for {language!r}; give its words for article and summary with --labels")
    return LANGUAGES[code].labels


def score(articles: Sequence[Article], outputs: Sequence[str]) -> Result:
    """Return ROUGE-L, chrF++ and the shares of empty outputs, repeated trigrams and 4-grams copied from the article.

    They are means over articles, but for chrF++, which is the corpus's. `rouge_l` compares `words`. `rouge_l_ascii` is
    the paper's: rouge-score's own tokenizer, which cuts a word at every letter outside a-z.
    """
    rouge_scorer = require("rouge_score.rouge_scorer", "downstream")
    rouge = rouge_scorer.RougeScorer(["rougeL"], tokenizer=SimpleNamespace(tokenize=words))
    ascii_rouge = rouge_scorer.RougeScorer(["rougeL"])
    rows: list[JsonObject] = []
    for index, ((text, summary), output) in enumerate(zip(articles, outputs, strict=True)):
        scores = {
            "rouge_l": float(rouge.score(summary, output)["rougeL"].fmeasure),
            "rouge_l_ascii": float(ascii_rouge.score(summary, output)["rougeL"].fmeasure),
            "empty": float(not output.strip()),
            "rep_3g": repetition(words(output)),
            "copy_4g": _share_copied(output, text),
        }
        rows.append({"id": index, "output": output, "scores": scores})

    figures = {}
    for name in rows[0]["scores"]:
        figures[name] = statistics.fmean(row["scores"][name] for row in rows)
    references = [summary for _, summary in articles]
    figures["chrf++"] = require("sacrebleu", "downstream").corpus_chrf(outputs, [references], word_order=2).score
    return Result("xlsum", {"model": figures}, rows)


def words(text: str) -> list[str]:
    """Return the case-folded words of `text` in any script, or its letters where the script has no spaces.

    rouge-score's own tokenizer keeps only a-z and digits.
    """
    normalised = unicodedata.normalize("NFKC", text).replace("İ", "i").casefold()
    return WORD.findall(normalised)


def _share_copied(output: str, article: str) -> float:
    """Return the share of the 4-grams of `output` that are in `article`."""
    written = ngrams(words(output), 4)
    in_article = set(ngrams(words(article), 4))
    return sum(gram in in_article for gram in written) / max(len(written), 1)


def _prompts(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    texts: Sequence[str],
    labels: Sequence[str],
    max_new_tokens: int,
) -> list[list[int]]:
    """Return each prompt's tokens. A long article loses its end, never the label that asks for the summary."""
    article_label, summary_label = labels
    ending = tokenizer(f"\n{summary_label}:", add_special_tokens=False)["input_ids"]
    limit = context_length(model)
    longest_prompt = min(INPUT_TOKENS, limit - max_new_tokens) if limit else INPUT_TOKENS
    room = longest_prompt - len(ending)
    if room < 1:
        raise ValueError(f"max_new_tokens={max_new_tokens} leaves this model no room for the article; lower it")
    starts = encode_texts(tokenizer, [f"{article_label}: {text.strip()}" for text in texts], room)
    return [start + ending for start in starts]
