import json
import runpy
import sys
import threading
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest

import langfir
from acros.loading import load_model
from acros_common.samples import sample_path
from langfir.cli import main
from support.cli import printed, refusal
from support.paths import EXAMPLES
from support.tiny import tiny_vector

GERMAN = ["--data", sample_path("sentences.tsv"), "--text_column", "de"]
pytestmark = [pytest.mark.usefixtures("any_vector_will_do"), pytest.mark.filterwarnings("ignore:the SAE")]


def test_from_an_sae_to_the_hub_text_and_llama_cpp(backbone_folder, hub, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model = ["--model", backbone_folder]
    train = ["train-sae", *model, *GERMAN, "--width", 64, "--steps", 20, "--max_tokens", 2000]
    assert "layer 1" in printed(main, capsys, *train)
    assert "holds an SAE" in refusal(main, capsys, *train)
    discover = ["discover", *model, *GERMAN, "--language", "deu", "--sae", "sae", "--max_sentences", 12]
    discover += ["--threshold", 0.4]  # A random model has no feature that most German sentences share.
    assert "of the residual norm" in printed(main, capsys, *discover, "--push_to_hub", "me/cli")
    assert "--overwrite" in refusal(main, capsys, *discover)

    text = printed(main, capsys, "generate", "The bank", *model, "--vectors", "me/cli")
    vector = langfir.SteeringVector.from_pretrained("vectors")
    assert text == langfir.continue_texts(*load_model(str(backbone_folder)), ["The bank"], vector)[0] + "\n"
    assert "give --model" in refusal(main, capsys, "generate", "The bank")
    printed(main, capsys, "export")
    assert Path("de.gguf").read_bytes().startswith(b"GGUF")


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["steer"], "discover"),
        (["discover", "--model", "x", *GERMAN, "--language", "../x"], "../x"),
        (["discover", "--model", "x", *GERMAN[:2], "--language", "de"], "--text_column"),
        (["discover", "--model", "x", *GERMAN, "--language", "de", "--contrast", GERMAN[1]], "the same text"),
        (["generate", "hello", "--vectors", "./nowhere"], "no such file"),
    ],
)
def test_bad_input_gives_one_line(argv, message, capsys):
    assert message in refusal(main, capsys, *argv)


def test_the_example_runs_on_a_tiny_model(backbone_folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["run_langfir.py", str(backbone_folder), "fr"])
    runpy.run_path(str(EXAMPLES / "run_langfir.py"))
    text = capsys.readouterr().out
    assert text.partition("[unsteered]")[2].splitlines()[0] != text.partition("[fr]")[2].splitlines()[0]
    assert langfir.SteeringVector.from_pretrained(tmp_path / "runs/vectors", "fr").method == "clamp"


def test_the_app_picks_the_language_per_request(backbone_folder, tmp_path):
    vector = tiny_vector()
    vector.save_pretrained(tmp_path)
    server = runpy.run_path(str(EXAMPLES / "language_app.py"))["make_server"](str(backbone_folder), str(tmp_path), 0)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/?prompt=The+bank"
    answers = [json.load(urlopen(url + query))["text"] for query in ("", "&language=de")]
    with pytest.raises(HTTPError, match="400"):
        urlopen(f"{url}&language=es")
    server.shutdown()
    assert answers == langfir.continue_texts(*load_model(str(backbone_folder)), ["The bank"] * 2, [None, vector])
