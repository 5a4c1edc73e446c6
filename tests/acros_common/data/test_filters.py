import pytest

from acros.trainer import SensiaArguments
from acros_common.data import read_parallel

PAIRS = [("Good morning.", "Selamat pagi."), ('He said "no, thanks".', 'Dia berkata "tidak".'), ("A café", "Kafé")]


def filtered(pairs, tokenizer, held_out=(), **options):
    return SensiaArguments("unused", **options).pair_filter().apply(read_parallel(pairs), tokenizer, held_out)


def test_the_filter_says_how_many_went_and_why(tokenizer):
    bad = {
        "with an empty side": ("Alone.", ""),
        "untranslated": ("Jakarta", "JAKARTA"),
        "held out": ("Kept  apart.", "Dipisahkan."),
        "repeated": ("good morning.", "Selamat pagi."),
        "by max_length_ratio": ("Hi", "Ini kalimat yang jauh lebih panjang."),
        "over max_length or of one token": ("long " * 70, "panjang " * 70),
    }
    result = filtered([*PAIRS, *bad.values()], tokenizer, [("Kept apart.", "Lain.")])
    assert result.kept == PAIRS
    assert +result.dropped == dict.fromkeys(bad, 1)
    assert str(result).startswith("kept 3 of 9 pairs; dropped 1 with an empty side, 1 untranslated")
    assert filtered(PAIRS, tokenizer, max_pairs=2).kept == PAIRS[:2]
    with pytest.raises(ValueError, match="kept 0 of 3 pairs; dropped 3 over max_length"):
        filtered(PAIRS, tokenizer, max_length=2)


def test_language_id_drops_pairs_in_other_languages(tokenizer, language_id):
    good = [
        ("The children are playing.", "Die Kinder spielen."),
        ("I have no time today.", "Ich habe heute keine Zeit."),
    ]
    pairs = [*good, ("Where is the station?", "Où est la gare ?"), ("Wir gehen nach Hause.", "Wir gehen jetzt heim.")]
    result = filtered(pairs, tokenizer, language_id=language_id, target_language="deu")
    assert result.kept == good
    assert result.dropped["by language_id"] == 2


def test_a_sentence_embedding_model_drops_unlike_pairs(tokenizer, tmp_path):
    import torch
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding

    # Each token has its own axis, so the cosine is the share of tokens in common.
    embedding = StaticEmbedding(tokenizer.backend_tokenizer, torch.eye(len(tokenizer)))
    SentenceTransformer(modules=[embedding], device="cpu").save(str(tmp_path))
    alike = [("It was the end of the day", "It was the day of the end"), ("In the old town", "In the town old")]
    result = filtered([*alike, ("zzz zzz", "QQQ-QQQ")], tokenizer, similarity_model=str(tmp_path))
    assert result.kept == alike
    assert result.dropped["by min_similarity"] == 1
