"""The evaluators against published values, and the senses of a real backbone."""

import functools

import pytest
import torch

import acros
from acros.evaluation import coinco, raganato, wordsim
from acros.samples import sample_path
from acros.trainer import InductionArguments, InductionTrainer
from acros.wsd import parsing
from acros.wsd.wordnet import load_wordnet

pytestmark = pytest.mark.real

SPLITS = {"train": "train", "eval": "valid"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """With the quick preset's first weights."""
    wrapped = acros.AcrosForCausalLM.from_backbone("HuggingFaceTB/SmolLM2-135M")
    return InductionTrainer(wrapped, InductionArguments(str(tmp_path_factory.mktemp("unused")))).model


@pytest.fixture
def real_wordnet():
    try:
        return load_wordnet()
    except FileNotFoundError as error:
        pytest.skip(str(error))


def test_first_sense_scores_its_published_f1(model, public_data, real_wordnet):
    instances = raganato.read_instances(public_data / "wsd/Evaluation_Datasets/ALL")
    result = raganato.evaluate(model, model.tokenizer, instances, ["first-sense"])
    assert (len(instances), round(result.metrics["first-sense"]["f1"], 1)) == (7253, 65.2)


def test_coinco_has_the_papers_number_of_cases(model, public_data):
    cases = coinco.read_cases(public_data / "coinco")
    assert sum(bool(coinco.gold_target(model.tokenizer, case).ids) for case in cases) == 5161


def test_senses_from_the_embeddings_beat_an_untrained_pathway_on_simlex(model, public_data):
    pairs = wordsim.read_pairs(public_data / "wordsim/simlex999.txt")
    metrics = wordsim.evaluate(model, model.tokenizer, pairs).metrics
    assert metrics["model"]["best"] > metrics["untrained"]["best"] + 0.05


@pytest.mark.parametrize(
    ("text", "word", "key"),
    [
        ("We fished from the muddy banks of the river.", "banks", "bank%1:17:01::"),
        ("The bank approved her mortgage and raised its interest rates.", "bank", "bank%1:14:00::"),
    ],
)
def test_context_decides_a_words_meaning(model, real_wordnet, text, word, key):
    assert acros.disambiguate(model, model.tokenizer, text, word)[0].key == key


@torch.no_grad()
def test_an_edit_on_a_real_model_is_its_forward_pass(model):
    prompt = "She read the article twice. It was a very long"
    edit = acros.choose_edit(model, model.tokenizer, prompt, "article", toward=["essay"])
    with edit.apply(model):
        logits = model(**model.tokenizer(prompt, return_tensors="pt")).logits[0, -1]
    torch.testing.assert_close(logits, edit.logits, atol=1e-3, rtol=1e-3)
    assert edit.gain > 0.5 and edit.kl == pytest.approx(0.05, rel=0.01)


@pytest.fixture(scope="module")
def dictionary(model):
    return acros.build_dictionary(model.backbone, model.tokenizer)


@pytest.mark.parametrize(
    ("text", "word", "neighbour"),
    [
        ("She sat on the bank of the river.", "bank", "river"),
        ("The bank approved her loan.", "bank", "loan"),
        ("Banks lend money to farmers.", "banks", "loan"),
        ("She plays the harpsichord.", "harpsichord", "piano"),
    ],
)
def test_the_top_dictionary_senses_name_the_meaning(dictionary, text, word, neighbour):
    first, second, *_ = acros.inspect_senses(dictionary, dictionary.tokenizer, text, word)
    assert neighbour in first.neighbours + second.neighbours


def test_a_word_has_a_meaning_that_its_embedding_lacks(dictionary):
    senses = acros.inspect_senses(dictionary, dictionary.tokenizer, "The prisoner was locked in his cell.", "cell")
    assert any("prison" in sense.neighbours for sense in senses[:4])


@pytest.mark.parametrize(
    ("text", "word", "unfit"),
    [
        ("A spring in the old mattress poked his back.", "spring", {"menstruation", "pregnancy", "summer"}),
        ("Click the left button of the mouse.", "mouse", {"animation", "cartoon", "rodent"}),
    ],
)
def test_a_sense_that_does_not_fit_gets_no_large_share(dictionary, text, word, unfit):
    senses = acros.inspect_senses(dictionary, dictionary.tokenizer, text, word)
    assert all(sense.share < 0.1 for sense in senses if unfit & set(sense.neighbours[:3]))


def test_a_short_run_teaches_a_reader_meanings_and_keeps_the_perplexity(model, public_data, tmp_path):
    student = acros.AcrosForCausalLM.from_backbone(model.backbone, sense_network="meanings")
    args = InductionArguments(str(tmp_path), preset="meanings", max_steps=20, max_eval_tokens=400, save_strategy="no")
    data = {f"{part}_dataset": public_data / f"text/{name}.jsonl.gz" for part, name in SPLITS.items()}
    trainer = InductionTrainer(student, args, processing_class=model.tokenizer, **data)
    trainer.train()
    assert trainer.results["eval_cosine_with_prompts"] > 0.3  # Untrained, it is about 0.
    assert trainer.results["eval_perplexity"] == pytest.approx(trainer.results["eval_backbone_perplexity"], rel=0.005)


@torch.no_grad()
def test_a_word_edit_changes_what_follows_the_word_and_not_a_longer_one(dictionary):
    tokenizer = dictionary.tokenizer
    river, loan = tokenizer.encode(" river loan")

    def last_logits(text):
        return dictionary(**tokenizer(text, return_tensors="pt")).logits[0, -1]

    prompt = "He went to the bank to see about the"
    before = last_logits(prompt)
    longer = last_logits("The bankroll of the riverbank")
    with acros.read_as(dictionary, tokenizer, "bank", "the edge of a river").apply(dictionary):
        rise = last_logits(prompt) - before
        assert torch.equal(last_logits("The bankroll of the riverbank"), longer)
    assert rise[river] > rise[loan] + 2


def test_the_supervised_reader_beats_one_pass_which_beats_first_sense(model, public_data, real_wordnet):
    instances = raganato.read_instances(public_data / "wsd/Evaluation_Datasets/semeval2007")
    metrics = raganato.evaluate(model, model.tokenizer, instances, ["first-sense", "one-pass", "supervised"]).metrics
    assert metrics["supervised"]["f1"] > metrics["one-pass"]["f1"] + 3
    assert metrics["one-pass"]["f1"] > metrics["first-sense"]["f1"] + 3


@pytest.mark.parametrize("pipeline", ["en_core_web_sm", "not_installed"])
def test_raw_text_is_tagged_as_a_reader_reads_it(model, real_wordnet, pipeline, monkeypatch):
    if pipeline == parsing.PIPELINE:
        pytest.importorskip(pipeline)
    monkeypatch.setattr(parsing, "PIPELINE", pipeline)
    monkeypatch.setattr(parsing, "english", functools.cache(parsing.english.__wrapped__))
    expected = {
        "Dr. Smith lives in St. Louis.": ["live", "st. louis"],
        "John Carroll wrote it.": ["write"],
        "The mine collapsed.": ["mine", "collapse"],
        "It tastes like chicken.": ["taste", "chicken"],
        "He gave it up.": ["give up"],
        "Bank Raises Interest Rates": ["bank", "raise", "interest rate"],
        "Call us by e-mail, or get a pen at the post\noffice.": ["call", "e-mail", "get", "pen", "post office"],
    }
    tags = acros.tag_senses(model, model.tokenizer, expected)
    assert [[word.lemma for word in words if word.word != "Dr."] for words in tags] == list(expected.values())

    (words,) = acros.tag_senses(model, model.tokenizer, ["They turned down a walk on the muddy banks of the river."])
    assert [word.lemma for word in words] == ["turn down", "walk", "muddy", "bank", "river"]
    assert words[3].key == "bank%1:17:01::"
    (words,) = acros.tag_senses(model, model.tokenizer, ["They went to Rome."])
    assert [word.word for word in words] == ["went", "Rome"]


def test_a_preposition_is_no_particle_and_no_phrase_is_certain(model, real_wordnet):
    pytest.importorskip(parsing.PIPELINE)
    texts = ["She looked up the hill.", "She walked out the door.", "He looked up the word."]
    verbs = [words[0] for words in acros.tag_senses(model, model.tokenizer, texts)]
    assert [verb.lemma for verb in verbs] == ["look", "walk", "look up"]
    assert 0.8 < verbs[-1].confidence < 0.9


def test_counts_find_the_rare_meaning_that_tags_miss(model, real_wordnet):
    starts = ["We drank from", "They camped beside", "The horses stopped at", "She filled her bottle at"]
    texts = [f"{start} the spring {end}." for start in starts for end in ("near the cave", "below the ridge", "there")]
    counts = acros.count_senses(model, model.tokenizer, texts, method="one-pass")
    water = [one for one in counts if one.lemma == "spring" and "water" in one.gloss]  # WordNet has two.
    assert sum(one.count for one in water) > 10 > sum(one.tags for one in water)


def test_glosses_that_all_miss_give_none_of_these(model):
    glosses = [["a kind of cheese", "a musical instrument"], ["the edge of a river", "a company that lends money"]]
    missed, found = acros.disambiguate(model, model.tokenizer, ["The bank approved her loan."] * 2, "bank", glosses)
    assert (missed.best, found.best.gloss) == (None, "a company that lends money")


def test_the_three_meanings_of_spring_are_found_and_named(model):
    found = acros.find_meanings(model, model.tokenizer, sample_path("spring.tsv"), "spring")
    assert len(found.meanings) == 3 and found.forms == {"spring": 26, "springs": 4}
    assert all(
        word in meaning.words for word, meaning in zip(["summer", "valve", "water"], found.meanings, strict=True)
    )
