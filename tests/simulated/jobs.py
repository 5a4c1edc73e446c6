"""Every main job gives on the simulated device what it gives on the CPU. test_device.py runs this file.

A job is a function of a `Place`. It returns what should be the same in both: numbers, texts, tensors, and lists,
dictionaries or dataclasses of them. To add one, list it in `SLOW`, or in `QUICK` for the quick suite.
"""

import copy
import dataclasses
import functools
import gc
import runpy
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

import acros
import langfir
from acros.evaluation import (
    bottleneck,
    choices,
    coinco,
    lama,
    perplexity,
    raganato,
    retrieval,
    same_meaning,
    separation,
    wordsim,
    xlsum,
)
from acros.wsd.methods import METHODS
from langfir import analysis
from langfir.methods.table import STEERING_METHODS
from langfir.sae import LayerSAEs
from support import induction, sensia
from support.callbacks import At, kill
from support.corpora import write_flores
from support.device import BACKEND, DEVICE, like_mps
from support.experiments import make_experiment, planted_experiment
from support.judges import TopicEncoder
from support.paths import EXAMPLES
from support.saes import axis_sae
from support.scripted import Script, chat_tokenizer
from support.tiny import (
    FAMILIES,
    prose,
    random_ids,
    sentences,
    tiny_acros,
    tiny_backbone,
    tiny_clamp,
    tiny_dictionary,
    tiny_reader,
    tiny_tokenizer,
    tiny_vector,
    with_open_gate,
)

TOKENIZER, CHAT_TOKENIZER = tiny_tokenizer(), chat_tokenizer()
TEXT = "The geese left the bank and"
GERMAN = sentences("de")
TOLERANCE = {"atol": 1e-3, "rtol": 1e-3}  # Attention adds in another order off the CPU.

built_dictionary = functools.cache(tiny_dictionary)
gc.freeze()  # The Trainer collects garbage in each run, which would search all that is imported.


@dataclasses.dataclass
class Place:
    """Where a job runs."""

    device: torch.device
    folder: Path  # its own
    data: Path
    wordnet: Path

    def decoder(self, family="llama", **changes):
        return tiny_backbone(family, **changes).to(self.device)

    def chat_model(self, family="llama"):
        return self.decoder(family, vocab_size=len(CHAT_TOKENIZER), max_position_embeddings=1024)

    def paper_senses(self):
        return tiny_acros().to(self.device)

    def dictionary_senses(self):
        return copy.deepcopy(built_dictionary()).to(self.device)

    def inputs(self, *texts):
        return TOKENIZER(list(texts), return_tensors="pt").to(self.device)


def trained(place, make_trainer, model=None, **options):
    """The losses that a short run logs, and its evaluation. The Trainer moves the model."""
    trainer = make_trainer(place.folder / "run", model, use_cpu=place.device.type == "cpu", logging_steps=1, **options)
    trainer.train()
    assert trainer.model.device == place.device
    return [{name: value for name, value in log.items() if "loss" in name} for log in trainer.state.log_history]


def induce(place, model=None, **options):
    return trained(place, induction.make_trainer, model, held_out=induction.TEXTS[:2], max_steps=2, **options)


def induce_from_a_closed_gate(place):
    return induce(place, tiny_acros(gate=0.0))


def adapt(place, model=None, **options):
    return trained(place, sensia.make_trainer, model, held_out=sensia.PAIRS[:4], max_steps=3, **options)


@torch.no_grad()
def logits_of(place, folder):
    model, _ = acros.load_model(str(folder), device=str(place.device))
    return model(**place.inputs(TEXT)).logits


def adapt_as_a_lora(place):
    tiny_acros().save_pretrained(place.folder / "base")
    model, _ = acros.load_model(str(place.folder / "base"), device=str(place.device))
    return adapt(place, model, backbone="lora"), logits_of(place, place.folder / "run")


def resume(place):
    with pytest.raises(KeyboardInterrupt):
        induce(place, save_steps=1, callbacks=[At(1, kill)])
    return induce(place, save_steps=1, resume_from_checkpoint="last")


def build_dictionary(place):
    model = acros.AcrosForCausalLM.from_backbone(place.decoder(), 4, sense_network="dictionary", num_atoms=24)
    return acros.build_dictionary(model, TOKENIZER, progress=False).pathway.state_dict()


def with_both_networks(job):
    """Run a job of a place and a model on the paper's senses, and on a dictionary's."""
    return lambda place: [job(place, place.paper_senses()), job(place, place.dictionary_senses())]


@with_both_networks
def generate(place, model):
    ids = random_ids(2, 9).to(place.device)
    mask = torch.arange(9, device=place.device) >= torch.tensor([[0], [3]], device=place.device)
    return model.generate(ids, attention_mask=mask.long(), max_new_tokens=3, num_beams=2)


@with_both_networks
def read_senses(place, model):
    return acros.compare_senses(model, TOKENIZER, [TEXT, "The bank lends money."], "bank")


@with_both_networks
def disambiguate(place, model):
    return acros.disambiguate(model, TOKENIZER, TEXT, "bank", wordnet=place.wordnet)


def tag(place):
    return acros.tag_senses(place.dictionary_senses(), TOKENIZER, [TEXT], wordnet=place.wordnet, progress=False)


@with_both_networks
def edit_a_sense(place, model):
    edit = acros.choose_edit(model, TOKENIZER, TEXT, "bank", toward=["the"])
    return edit, acros.generate(model, [None, edit], **place.inputs(TEXT, TEXT), max_new_tokens=2)


@torch.no_grad()
def edit_a_word(place):
    model, inputs = place.dictionary_senses(), place.inputs(TEXT)
    acros.read_as(model, TOKENIZER, "bank", "the edge of a river").save_pretrained(place.folder)
    with acros.WordEdit.from_pretrained(place.folder).apply(model):
        hooked = model(**inputs).logits
    return hooked, acros.read_as(model, TOKENIZER, "the", "a river").merge(model, longer_words=True)(**inputs).logits


def evaluation(module, read, **options):
    """The job of one task, on the items that `read` finds in a place."""

    def job(place, model):
        return module.evaluate(model, TOKENIZER, read(place), **options).metrics

    return with_both_networks(job)


@with_both_networks
def every_wsd_method(place, model):
    instances = raganato.read_instances(place.data / "tiny.data.xml", place.wordnet)
    return raganato.evaluate(model, TOKENIZER, instances, [name for name in METHODS if name != "supervised"]).metrics


def steered(model, tokenizer, vector):
    """A vector, and the logits under it."""
    with torch.no_grad(), vector.apply(model, guard=False, tokenizer=tokenizer):
        return vector.direction, vector.scale, model(random_ids(2, 9).to(model.device)).logits


def discover_a_vector(place, **options):
    model = place.decoder()
    return steered(model, TOKENIZER, langfir.discover(model, TOKENIZER, GERMAN, "de", progress=False, **options))


def discover_a_clamp(place):
    model = place.chat_model()
    clamp = langfir.discover(model, CHAT_TOKENIZER, GERMAN, "de", method="clamp", progress=False)
    clamp.save_pretrained(place.folder)
    return steered(model, CHAT_TOKENIZER, langfir.SteeringVector.from_pretrained(place.folder))


def every_steering_method(place):
    model, results = place.decoder(num_hidden_layers=3), {}
    for name, method in STEERING_METHODS.items():
        source = sentences("en") if method.contrast == "source" else None
        sae = axis_sae().to(place.device) if method.needs_sae else None
        setting = langfir.Setting(name, layer=1, top_k=4 if method.top_k else None, threshold=0.5, filtered=False)
        vector = langfir.make_vector(model, TOKENIZER, GERMAN, "de", setting, source=source, sae=sae)
        results[name] = steered(model, TOKENIZER, vector)
    return results


def train_an_sae(place):
    model = place.decoder()
    sae = langfir.train_sae(model, TOKENIZER, GERMAN, place.folder, width=32, k=4, max_tokens=300, steps=3)
    return sae.directions(list(range(32)))


def corrected(model, steering, **options):
    """The guard's answers to a chat that opens in English, and to one that slips into it."""
    answers = {
        "Wo ist mein Paket?": ["The parcel is on its way.", "Das Paket ist auf dem Weg."],
        "Wann kommt es an?": ["Es ist auf dem Weg. It will be there soon.", "Es ist auf dem Weg. Es kommt sehr bald."],
    }
    script = Script(model, CHAT_TOKENIZER, answers)
    written = langfir.complete(
        model, CHAT_TOKENIZER, list(answers), steering, chat=True, logits_processor=[script], **options
    )
    assert [(each.text, len(each.corrections)) for each in written] == [(right, 1) for _, right in answers.values()]
    return written


def guard(place):
    model = place.chat_model()
    langfir.discover_guard(model, CHAT_TOKENIZER, ["de"], progress=False).save_pretrained(place.folder)
    loaded = langfir.LanguageGuard.from_pretrained(place.folder)
    return loaded.family.means, corrected(model, loaded)


def check(place):
    options = {"max_new_tokens": 3, "similarity_model": TopicEncoder()}
    result = langfir.check(place.chat_model(), CHAT_TOKENIZER, tiny_clamp(), ["Why?", "The old town"], **options)
    return result.rows


def export(place):
    """The weights that are compared steer every token. Where a guard changes nothing, Adam follows mere rounding."""
    model = place.chat_model()
    fidelity = langfir.export_lora(model, CHAT_TOKENIZER, tiny_clamp(), place.folder / "lora", examples=8)
    langfir.export_merged(model, CHAT_TOKENIZER, tiny_clamp(), place.folder / "merged", examples=8, guard=False)
    merged, _ = acros.load_model(place.folder / "merged", device=str(place.device))
    return fidelity.tokens, fidelity.kl, fidelity.control_kl, merged(random_ids(2, 6).to(place.device)).logits


def save_and_load(place):
    tiny_backbone().save_pretrained(place.folder / "base")
    TOKENIZER.save_pretrained(place.folder / "base")
    base, _ = acros.load_model(str(place.folder / "base"), device=str(place.device))
    model = with_open_gate(acros.AcrosForCausalLM.from_backbone(base, 4), seed=0)
    model.save_pretrained(place.folder / "whole")
    model.save_pretrained(place.folder / "pathway", save_backbone=False)
    return logits_of(place, place.folder / "whole"), logits_of(place, place.folder / "pathway")


def steer_every_token(place, model, **options):
    """Two rows with a vector each, and one without."""
    vectors = [tiny_clamp(), None, tiny_vector()]
    options = {"chat": True, "guard": False, "max_new_tokens": 3, **options}
    return langfir.complete(model, CHAT_TOKENIZER, ["Why?", "The old town", "How?"], vectors, **options)


def in_every_family(place):
    return {family: steer_every_token(place, place.chat_model(family)) for family in FAMILIES if family != "opt-narrow"}


def with_senses_in_every_family(place):
    ids = random_ids(2, 9).to(place.device)
    return {family: tiny_acros(family).to(place.device).generate(ids, max_new_tokens=2) for family in FAMILIES}


def in_bfloat16(place):
    """Its rounding depends on the order of the sums, so only the scripted answers are compared."""
    model = place.chat_model().bfloat16()
    senses = acros.build_dictionary(place.decoder().bfloat16(), TOKENIZER, progress=False)
    assert sum(sense.share for sense in acros.inspect_senses(senses, TOKENIZER, TEXT, "bank")) == pytest.approx(1)
    return corrected(model, langfir.discover_guard(model, CHAT_TOKENIZER, ["de"], progress=False))


def steer_by_the_saved_script(place):
    tiny_clamp().save_pretrained(place.folder)
    options = {"custom_generate": str(place.folder), "trust_remote_code": True, "language": "de", "guard": False}
    return place.decoder().generate(**place.inputs(TEXT), max_new_tokens=3, **options)


def steer_by_tensors_on_the_device(place):
    direction, gate = tiny_vector().direction.to(place.device), torch.eye(1, 33, device=place.device)
    langfir.SteeringVector(direction, 0, 12.0, "de", operator="gate", gate=gate).save_pretrained(place.folder)
    return steered(place.decoder(), TOKENIZER, langfir.SteeringVector.from_pretrained(place.folder))


@with_both_networks
def boost_one_sense(place, model):
    return acros.choose_edit(model, TOKENIZER, TEXT, "bank", senses="best", boost=1.2)


def benchmark(place):
    experiment = make_experiment(write_flores(place.folder), place.decoder(), saes=LayerSAEs(axis_sae()))
    return list(experiment.cells([langfir.Setting("none"), langfir.Setting("diffmean", 1)], "de", "test").values())


def analyse(place):
    experiment = planted_experiment()
    experiment.model.to(place.device)
    return analysis.directional_ablation(experiment, [1]).metrics, analysis.selectivity(experiment, 1).metrics


def demo(place):
    page = SimpleNamespace(**runpy.run_path(str(EXAMPLES / "demo.py")))
    turn = page.Turn("Why?")
    list(page.Chat(place.chat_model(), CHAT_TOKENIZER, tiny_clamp(), 3).answer([turn], ""))
    continuations = page.Words(place.dictionary_senses(), TOKENIZER).continuations(TEXT, "bank", "a lender")
    return turn.plain.text, turn.guarded.text, list(continuations)[-1]


XCOPA = {"premise": "Hujan turun.", "choice1": "Jalan basah.", "choice2": "Kering.", "question": "effect", "label": 0}

QUICK = {
    "induction": induce_from_a_closed_gate,
    "dictionary": build_dictionary,
    "generation": generate,
    "senses": read_senses,
    "disambiguation": disambiguate,
    "tagging": tag,
    "sense edit": edit_a_sense,
    "word edit": edit_a_word,
    "SENSIA": adapt,
    "perplexity": evaluation(perplexity, lambda place: [TEXT, "Banks lend."]),
    "vector": functools.partial(discover_a_vector, layer=0, relative_scale=0.5),
    "clamp": discover_a_clamp,
    "SAE training": train_an_sae,
    "guard": guard,
    "check": check,
    "saving and loading": save_and_load,
}
SLOW = {
    "induction by the paper": functools.partial(induce, preset="paper", bf16=False),
    "a Backpack": lambda place: induce(place, tiny_acros(output_mode="backpack"), train_backbone=True),
    "induction of a reader": lambda place: induce(place, tiny_reader().to(place.device), preset="meanings"),
    "senses in one pass": lambda place: acros.read_senses(tiny_reader().to(place.device), TOKENIZER, [TEXT]),
    "induction of a dictionary": lambda place: induce(place, place.dictionary_senses()),
    "induction with checkpointed layers": functools.partial(induce, gradient_checkpointing=True),
    "resuming": resume,
    "SENSIA by the paper": functools.partial(adapt, preset="paper", bf16=False, backbone="frozen"),
    "SENSIA as a LoRA": adapt_as_a_lora,
    "SENSIA of a dictionary": lambda place: adapt(place, place.dictionary_senses()),
    "every method of disambiguation": every_wsd_method,
    "bottleneck": evaluation(bottleneck, lambda place: prose()[:2]),
    "coinco": evaluation(coinco, lambda place: coinco.read_cases(place.data / "coinco.xml")),
    "lama": evaluation(lama, lambda place: lama.read_facts(place.data / "facts.json")),
    "retrieval": evaluation(retrieval, lambda place: sensia.PAIRS[:6], resamples=10),
    "separation": evaluation(separation, lambda place: [TEXT]),
    "wic": evaluation(same_meaning, lambda place: same_meaning.read_wic(place.data / "dev.data.txt")),
    "wordsim": evaluation(wordsim, lambda place: wordsim.read_pairs(place.data / "pairs.tsv")),
    "wsd": evaluation(raganato, lambda place: raganato.read_instances(place.data / "tiny.data.xml", place.wordnet)),
    "xcopa": evaluation(choices, lambda _: choices.read_questions([XCOPA], "xcopa", "id"), task="xcopa", language="id"),
    "xlsum": evaluation(xlsum, lambda place: [("Hujan turun.", "Hujan.")], language="id", max_new_tokens=3),
    "the search for a vector": discover_a_vector,
    "a vector from an SAE": lambda place: discover_a_vector(place, sae=axis_sae(), scale=1.0),
    "every steering method": every_steering_method,
    "guard with beams": lambda place: corrected(place.chat_model(), tiny_clamp(), num_beams=2),
    "guard with sampling": lambda place: corrected(place.chat_model(), tiny_clamp(), do_sample=True, top_k=1),
    "guard with a static cache": lambda place: corrected(
        place.chat_model(), tiny_clamp(), cache_implementation="static", disable_compile=True
    ),
    "a vector of tensors on the device": steer_by_tensors_on_the_device,
    "a boost": boost_one_sense,
    "guard with a sliding window": lambda place: corrected(place.chat_model("gemma3"), tiny_clamp()),
    "guard by an added vector": lambda place: corrected(place.chat_model(), tiny_vector(layer=1), guard=True),
    "steering around code": lambda place: steer_every_token(place, place.chat_model(), keep_code=True),
    "steering in every family": in_every_family,
    "senses in every family": with_senses_in_every_family,
    "bfloat16": in_bfloat16,
    "custom_generate": steer_by_the_saved_script,
    "export": export,
    "benchmark": benchmark,
    "analysis": analyse,
    "demo": demo,
}
JOBS = QUICK | SLOW
VARIANTS = {"mps": like_mps, "cuda": nullcontext}
CASES = [
    *((job, "mps") for job in QUICK),
    *(pytest.param(job, "mps", marks=pytest.mark.real) for job in SLOW),
    *(pytest.param(job, "cuda", marks=pytest.mark.real) for job in QUICK),  # It refuses nothing that the other allows.
]


def leaves(value, path="result"):
    """Yield each number, text and tensor in a job's result, with the way to it."""
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from leaves(item, f"{path}[{key!r}]")
    else:
        yield path, value


@pytest.mark.parametrize(("job", "variant"), CASES)
@pytest.mark.usefixtures("any_vector_will_do")
def test_a_job_gives_what_it_does_on_the_cpu(job, variant, tmp_path, data_sets, wordnet, monkeypatch):
    def run(device):
        monkeypatch.setenv("ACCELERATE_TORCH_DEVICE", str(device))  # The Trainer finds only devices that it knows.
        torch.manual_seed(0)
        return dict(leaves(JOBS[job](Place(device, tmp_path / device.type, data_sets, wordnet))))

    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)  # Else a guard is made in bfloat16.
    monkeypatch.setattr("langfir.serving.fidelity.Fidelity.is_poor", False)  # A random model writes no language.
    before = BACKEND.operators_run
    expected = run(torch.device("cpu"))
    assert BACKEND.operators_run == before, "it used the device unasked"
    with VARIANTS[variant]():
        found = run(DEVICE)
    assert BACKEND.operators_run > before, "it never used the device"

    assert expected and found.keys() == expected.keys()
    for path, value in found.items():
        if isinstance(value, float | torch.Tensor):
            value = value.cpu() if isinstance(value, torch.Tensor) else value
            assert_close({path: value}, {path: expected[path]}, equal_nan=isinstance(value, float), **TOLERANCE)
        else:
            assert value == expected[path], path
