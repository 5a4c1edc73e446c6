"""Do the shares tell whether a French or Chinese word means the same in two sentences? On MCL-WiC's development split.

The figure is the AUC of the cosine between two uses, beside the dictionary's control and a sentence encoder.
"""

import argparse
import gzip
import json
import random
from pathlib import Path

import torch
from sentence_transformers import SentenceTransformer
from sklearn.metrics import roc_auc_score

import acros
from acros.senses.dictionary import Vocabulary, dictionary_control
from acros.senses.follow_ups import FOLLOW_UPS, FollowUps
from acros.senses.last_states import WordUse, follow_up_states
from acros.senses.shares import Dictionary

ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def read_pairs(folder: Path, language: str, count: int) -> tuple[list[WordUse], list[bool]]:
    """Return the uses of a sample of pairs, two by two, and whether each pair has one meaning."""
    pairs, tags = (
        json.loads(gzip.decompress((folder / f"dev.{language}-{language}.{part}.gz").read_bytes()))
        for part in ("data", "gold")
    )
    chosen = random.Random(0).sample(list(zip(pairs, tags, strict=True)), count)
    uses = [
        WordUse(pair[f"sentence{side}"], (int(pair[f"start{side}"]), int(pair[f"end{side}"])))
        for pair, _ in chosen
        for side in (1, 2)
    ]
    return uses, [tag["tag"] == "T" for _, tag in chosen]


@torch.no_grad()
def main() -> None:
    """Print each system's AUC in each language."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="From `acros induce`.")
    parser.add_argument("data", type=Path, help="MCL-WiC's folder.")
    parser.add_argument("--languages", nargs="+", default=["fr", "zh"])
    parser.add_argument("--pairs", type=int, default=200)
    flags = parser.parse_args()

    model, tokenizer = acros.load_model(flags.model)
    pathways = {"model": model.pathway, **dictionary_control(model, tokenizer)}
    dictionaries = {name: Dictionary(model, tokenizer, pathway) for name, pathway in pathways.items()}
    follow_ups = FollowUps(model, tokenizer, Vocabulary(model, tokenizer))
    encoder = SentenceTransformer(ENCODER)
    for language in flags.languages:
        uses, is_same = read_pairs(flags.data, language, flags.pairs)
        vectors = {name: each.vectors(each.meanings(uses, progress=True)) for name, each in dictionaries.items()}
        prompted = follow_ups.meanings(follow_up_states(model, tokenizer, uses, FOLLOW_UPS, progress=True))
        vectors["with prompts"] = dictionaries["model"].vectors(prompted)
        vectors["sentence encoder"] = encoder.encode([use.text for use in uses], convert_to_tensor=True)
        for name, rows in vectors.items():
            cosines = torch.cosine_similarity(rows[::2], rows[1::2]).tolist()
            print(f"{language}, {name}: {roc_auc_score(is_same, cosines):.3f}", flush=True)


if __name__ == "__main__":
    main()
