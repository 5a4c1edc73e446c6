"""The manual's snippets run as they are written. A Hub on loopback serves tiny models under the real names."""

import gzip
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from support.hub import LoopbackHub
from support.paths import ROOT
from support.snippets import follow, set_environment, snippets_of
from support.tiny import TURNS, prose, sentences, tiny_backbone, tiny_tokenizer

pytestmark = pytest.mark.real  # It needs WordNet, and is too slow for the quick suite.

DOCS = ROOT / "docs"
MODELS = [
    "EleutherAI/pythia-70m",
    "HuggingFaceTB/SmolLM2-135M",
    "HuggingFaceTB/SmolLM2-360M",
    "ibm-granite/granite-4.0-350m",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
]

# Each guide starts in an empty folder, and prints this among other things.
GUIDES = {
    "chat.md": "system prompt",
    "serving.md": "saved to adapters/es",
    "meanings.md": "Uses of “spring”",
    "senses.md": "[2] The bank approved her loan.",
    "word-edits.md": "'current': 'the flow of water'",
    "tagging.md": "turned down",
    "adapting.md": "saved to runs/base-id",
    "evaluation.md": "untrained",
}

ANY_EXPORT = """
from langfir.serving.fidelity import Fidelity

Fidelity.is_poor = False  # A random model writes no language.
"""

# The other pages take the reader's own files and a few names as given.
REFERENCE_PAGES = {
    "induction.md": "saved to runs/trained",
    "input-files.md": "Reading export.csv",
    "langfir.md": "unsteered: ",
    "model.md": "Answer: ",
}
GIVEN_NAMES = """
import acros
import langfir
from langfir.discovery import search
from support.tiny import tiny_acros, tiny_vector

search.WEAK_SCORE = float("-inf")  # A random model writes no language.
tiny_acros().save_pretrained("runs/mine")
model, tokenizer = acros.load_model("ibm-granite/granite-4.0-350m")
inputs = tokenizer("The bank", return_tensors="pt")
german = vector = tiny_vector(base_model="ibm-granite/granite-4.0-350m")
german.save_pretrained("vectors")
"""

# These pages' commands are long runs on public data, or start a server. Their own tests run them at a small size.
NOT_FOLLOWED = {"demo.md", "upgrading.md", *(page.name for page in DOCS.glob("*-results.md"))}


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    """A process of its own, since huggingface_hub reads its endpoint once, on import."""
    hub = LoopbackHub()
    hub.repos = dict.fromkeys(MODELS, tiny_model_files(tmp_path_factory.mktemp("model")))
    home = tmp_path_factory.mktemp("home")
    environment = {
        "DATA": str(write_public_data(tmp_path_factory.mktemp("data"))),
        "HF_ENDPOINT": hub.url,
        "HF_TOKEN": "dummy",
        "HF_HOME": str(home),
        "HF_HUB_CACHE": str(home / "hub"),
        "HF_MODULES_CACHE": str(home / "modules"),
        "HF_HUB_DISABLE_XET": "1",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
        "OMP_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
    }
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), set_environment, (environment,)) as process:
        yield process
    hub.shutdown()


def tiny_model_files(folder):
    tokenizer = tiny_tokenizer(chat_template=TURNS, pad_token="<end>")
    tokenizer.add_tokens([" essay"])  # The guide to senses steers toward it.
    tokenizer.save_pretrained(folder)
    tiny_backbone(num_hidden_layers=3, vocab_size=len(tokenizer)).save_pretrained(folder)
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def write_lines(path, lines, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding=encoding)


def write_public_data(folder):
    """Model-written stand-ins, at the paths that the guide to evaluation names."""
    write_lines(folder / "flores200/devtest/eng_Latn.devtest", sentences("en"))
    write_lines(folder / "lama/lama_smollm2.json", ['[{"prompt": "One of", "answer": "the"}]'])
    write_lines(folder / "wordsim/wordsim353.tsv", ["cat\tdog\t7.5", "car\ttree\t1", "sea\tlake\t8"])
    return folder


def write_readers_files(folder):
    write_lines(folder / "corpus.txt", prose()[:12])
    write_lines(folder / "german.txt", sentences("de"))
    write_lines(folder / "export.csv", ["id,body", "1,The café is open."], encoding="cp1252")
    write_lines(folder / "simlex.txt", ["# word, word, rating", "cat\tdog\t7.5"])
    (folder / "corpus.jsonl.gz").write_bytes(gzip.compress(b'{"text": "The river rose."}\n'))


@pytest.mark.parametrize(("page", "expected"), GUIDES.items(), ids=GUIDES)
def test_a_guide_runs_as_pasted(reader, tmp_path, page, expected):
    outputs = reader.submit(follow, DOCS / page, tmp_path, ANY_EXPORT).result()
    assert expected in "".join(outputs)


@pytest.mark.parametrize(("page", "expected"), REFERENCE_PAGES.items(), ids=REFERENCE_PAGES)
def test_a_reference_page_runs_on_the_readers_files(reader, tmp_path, page, expected):
    write_readers_files(tmp_path)
    outputs = reader.submit(follow, DOCS / page, tmp_path, GIVEN_NAMES).result()
    assert expected in "".join(outputs)


def test_no_page_with_snippets_is_forgotten():
    with_snippets = {page.name for page in DOCS.glob("*.md") if snippets_of(page)}
    assert with_snippets - NOT_FOLLOWED == {*GUIDES, *REFERENCE_PAGES}
