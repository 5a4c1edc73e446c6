"""Each evaluator against a direct computation."""

import gzip
import math

import pytest
import torch
from scipy.stats import spearmanr

import acros
from acros.evaluation import bottleneck, coinco, lama, perplexity, raganato, separation, wordsim
from acros.senses.words import word_tokens
from support.tiny import prose, tiny_acros, tiny_backbone

TEXTS = ["The river rose in the night.", "I", "Banks lend money to farmers and to shops."]


def encode(tokenizer, text):
    return tokenizer(text, return_tensors="pt").input_ids


def test_perplexity_is_weighted_by_tokens(tokenizer):
    model, rows = tiny_acros("gemma2"), [encode(tokenizer, text) for text in TEXTS[::2]]
    metrics = perplexity.evaluate(model, tokenizer, TEXTS).metrics
    for system, scorer in (("model", model), ("backbone", model.backbone)):
        total = sum(scorer(ids, labels=ids).loss.item() * (ids.numel() - 1) for ids in rows)
        expected = math.exp(total / sum(ids.numel() - 1 for ids in rows))
        assert metrics[system]["perplexity"] == pytest.approx(expected, rel=1e-4)
    assert perplexity.evaluate(model.backbone, tokenizer, TEXTS).metrics == {"model": metrics["backbone"]}


def test_lama_ranks_one_token_answers(tokenizer, data_sets):
    model, facts = tiny_acros(), lama.read_facts(data_sets / "facts.json")
    result = lama.evaluate(model, tokenizer, facts)
    orders = [model(encode(tokenizer, prompt)).logits[0, -1].argsort(descending=True).tolist() for prompt, _ in facts]
    ranks = [
        order.index(word_tokens(tokenizer, answer)[0]) + 1 for order, (_, answer) in zip(orders, facts, strict=True)
    ]
    assert result.metrics["model"]["mrr"] == pytest.approx((1 / ranks[0] + 1 / ranks[1]) / 2)
    assert result.settings == {"multi_token_answers": 1}


def test_wordsim_correlates_each_sense(tokenizer, data_sets):
    model, pairs = tiny_acros(), wordsim.read_pairs(data_sets / "pairs.tsv")

    def senses(word):
        return model.senses_of(torch.tensor(word_tokens(tokenizer, word))).mean(0).detach()

    cosines = torch.stack([torch.cosine_similarity(senses(a), senses(b)) for a, b, _ in pairs], 1)
    expected = [spearmanr(row, [7.5, 1, 8, 0.5]).statistic for row in cosines]
    metrics = wordsim.evaluate(model, tokenizer, pairs).metrics
    assert list(metrics) == ["model", "untrained", "embeddings"]
    assert (metrics["model"]["best"], metrics["model"]["mean"]) == pytest.approx((max(expected), sum(expected) / 4))


@pytest.mark.parametrize(
    "content",
    [
        "cat\tdog\t7.5\n",
        "\ufeffWord 1,Word 2,Human (mean)\r\ncat,dog,7.5",
        "Ratings\n\nWORD1;WORD2;SCORE\ncat;dog;7,5\n",
        "word1\tword2\tPOS\tSimLex999\tconc(w1)\ncat\tdog\tN\t7.5\t4.9\n",
    ],
)
def test_wordsim_reads_the_publishers_forms(content, tmp_path):
    (tmp_path / "pairs.txt").write_bytes(content.encode())
    assert wordsim.read_pairs(tmp_path / "pairs.txt") == [("cat", "dog", 7.5)]


def test_separation_and_contribution(tokenizer):
    model = tiny_acros()
    figures = separation.evaluate(model, tokenizer, TEXTS[:1]).metrics["model"]
    output = model(encode(tokenizer, TEXTS[0]), output_senses=True, output_states=True)
    senses, added = output.senses[0], 0.7 * (output.sense_weights @ output.senses).sum(1)
    cosines = torch.stack([torch.cosine_similarity(senses[a], senses[b]) for a in range(4) for b in range(a)])
    ratio = added.norm(dim=-1) / output.base_states.norm(dim=-1)
    expected = [0.7, ratio.mean().item(), cosines.mean().item(), cosines.abs().mean().item()]
    assert list(figures.values()) == pytest.approx(expected, abs=1e-4)


def test_the_bottleneck_finds_a_planted_rank(tokenizer):
    model = tiny_backbone()
    model.model.norm.weight.data[5:] = 0
    figures = bottleneck.evaluate(model, tokenizer, prose(), tokens=700).metrics["backbone"]
    assert (figures["rank_for_99%"], figures["variance_at_8"], figures["tokens"]) == (5, pytest.approx(1), 700)


def test_wsd_counts_ties_and_rare_senses(tokenizer, data_sets, wordnet):
    instances = raganato.read_instances(data_sets, wordnet)
    assert (instances[1].question.text, instances[1].question.span) == ("The geese left the bank.", (19, 23))
    metrics = raganato.evaluate(tiny_acros(), tokenizer, instances).metrics
    assert (metrics["first-sense"]["f1"], metrics["first-sense"]["f1_not_first"]) == (pytest.approx(200 / 3), 0)
    for blind in (metrics["sense-norm"], metrics["sense-norm/untrained"]):
        assert (blind["tied"], blind["f1_ties_to_first"]) == pytest.approx((2 / 3, 200 / 3))
    assert not any("sense-" in name for name in raganato.evaluate(tiny_backbone(), tokenizer, instances).metrics)


LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"<corpus><sentence>", "not whole XML"),
        (b"<other/>", "no <sentence>"),
        (gzip.compress(b'<sentence><instance id="x" lemma="bank" pos="NOUN">b</instance></sentence>'), "has no key"),
        (f'<!DOCTYPE c [<!ENTITY e0 "ha">{LAUGHS}]><c>&e9;</c>'.encode(), "amplification"),
    ],
    ids=["cut", "foreign", "no key", "entities"],
)
def test_bad_wsd_files_are_refused(content, message, tmp_path, wordnet):
    (tmp_path / "a.data.xml").write_bytes(content)
    (tmp_path / "a.gold.key.txt").write_text("t0 bank%1:14:00::")
    with pytest.raises(ValueError, match=message):
        raganato.read_instances(tmp_path, wordnet)


def test_coinco_filters_its_cases_and_scores_a_real_edit(tokenizer, data_sets):
    model, cases = tiny_acros(), coinco.read_cases(data_sets)
    assert [case.id for case in cases] == ["1", "4", "5"] and cases[0].substitutes == {"the": 3, "of": 1}
    result = coinco.evaluate(model, tokenizer, cases)
    assert [row["id"] for row in result.rows] == ["1", "4"]

    prompt = coinco.PROMPT.format(sentence=cases[0].sentence, word="cat")
    ids, gold = encode(tokenizer, prompt), word_tokens(tokenizer, "the of")

    def mass():
        return (model(ids).logits[0, -1].softmax(-1)[gold] @ torch.tensor([3.0, 1.0])).log().item()

    before, shifts = mass(), []
    for sense in range(4):
        with acros.choose_edit(model, tokenizer, prompt, "cat", senses=sense, boost=1.2).apply(model):
            shifts.append(mass() - before)
    assert result.rows[0]["scores"]["boost:target-best"] == pytest.approx(max(shifts), abs=1e-5)
    for system in ("all-senses", "all-senses/untrained", "best-sense", "dense", "logit-bias"):
        figures = result.metrics[f"budget:{system}"]
        assert figures["kl"] == pytest.approx(0.05, rel=0.01)
        assert figures["shift"] <= result.metrics["budget:logit-bias"]["shift"]
