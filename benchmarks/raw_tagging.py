"""Tag the texts of a Raganato et al. data set as raw text, with no gold words, lemmas or parts of speech.

An instance is answered by the tag that overlaps it most, so a wrong word, phrase or part of speech is a wrong answer.
"""

import argparse
import itertools
import time
from pathlib import Path

import torch
from calibration import calibration_error

import acros
from acros.evaluation.raganato import detokenize, read_instances
from acros.wsd.parsing import parse, sentences_of
from acros_common.data.files import read_elements
from acros_common.models.batching import pad, similar_lengths
from backbone_acros import head_input


def raw_texts(data_file: Path) -> tuple[list[str], list[dict[str, tuple[int, int]]]]:
    """Return each document as one text, and the span of each of its instances, by id."""
    texts, spans = [], []
    for document in read_elements(data_file, "text"):
        text, its_spans = "", {}
        for sentence in document:
            written, places = detokenize(sentence)
            for token, (start, end) in zip(sentence, places, strict=True):
                if token.tag == "instance":
                    its_spans[token.get("id")] = len(text) + start, len(text) + end
            text += written + " "
        texts.append(text)
        spans.append(its_spans)
    return texts, spans


def figures(tags: list, spans: list, gold: dict[str, frozenset[str]]) -> str:
    """Return F1, precision, recall and the calibration error of `tags`, as a line."""
    confidences, is_right, is_same_word = [], [], []
    for words, its_spans in zip(tags, spans, strict=True):
        for name, (start, end) in its_spans.items():
            overlaps = [min(end, word.span[1]) - max(start, word.span[0]) for word in words]
            if max(overlaps) > 0:
                word = words[overlaps.index(max(overlaps))]
                confidences.append(word.confidence)
                is_right.append(word.key in gold[name])
                is_same_word.append(word.span == (start, end))
    right, answered, total = sum(is_right), len(is_right), sum(map(len, spans))
    of_same_words = (list(itertools.compress(values, is_same_word)) for values in (confidences, is_right))
    return (
        f"F1 {200 * right / (answered + total):.1f}, precision {100 * right / answered:.1f}, "
        f"recall {100 * right / total:.1f}, ECE {calibration_error(confidences, is_right):.3f}, "
        f"where the tag is of the same words {calibration_error(*of_same_words):.3f}; {total:,} instances"
    )


@torch.no_grad()
def forward_seconds(model: torch.nn.Module, tokenizer: object, texts: list[str]) -> tuple[float, float]:
    """Return the time of a bare pass over the sentences, in batches of like lengths: without the head, and with it."""
    sequences = tokenizer([sentence.text for doc in parse(texts) for sentence in sentences_of(doc)]).input_ids
    body = head = 0.0
    for indices in similar_lengths(sequences):
        start = time.perf_counter()
        states = head_input(model, **pad([sequences[index] for index in indices], model.device))
        middle = time.perf_counter()
        model.get_output_embeddings()(states)
        body, head = body + middle - start, head + time.perf_counter() - middle
    return body, body + head


def main() -> None:
    """Print each method's figures and time. The first method's time includes all that is done once for a model."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="NAME.data.xml")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--methods", nargs="+", default=["supervised", "one-pass", "first-sense"])
    flags = parser.parse_args()

    gold = {instance.id: instance.gold for instance in read_instances(flags.data)}
    texts, spans = raw_texts(flags.data)
    model, tokenizer = acros.load_model(flags.model)
    for method in flags.methods:
        start = time.perf_counter()
        tags = acros.tag_senses(model, tokenizer, texts, method=method)
        seconds = time.perf_counter() - start
        print(f"{method}: {figures(tags, spans, gold)}; {seconds:.0f} s", flush=True)
    print(
        "a bare forward pass: {:.0f} s without the head, {:.0f} s with it".format(
            *forward_seconds(model, tokenizer, texts)
        )
    )


if __name__ == "__main__":
    main()
