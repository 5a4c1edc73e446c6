from acros.cli import main
from support.cli import printed, refusal

TEXT = "The river bank was near"


def test_wsd_names_wordnets_meanings_by_key(acros_folder, wordnet, capsys):
    assert "bank%1:17:01::" in printed(main, capsys, "wsd", acros_folder, "bank", TEXT, "--wordnet", wordnet)


def test_wsd_reads_glosses_from_a_file_and_marks_ties(acros_folder, tmp_path, capsys):
    glosses = tmp_path / "glosses.txt"
    glosses.write_text("a lender\r\n\r\nan edge", encoding="utf-16")
    text = printed(main, capsys, "wsd", acros_folder, "bank", TEXT, "--glosses", glosses, "--method", "sense-norm")
    assert text.count("[tied]") == 2
    assert "uses the senses: yes" in text


def test_a_missing_wordnet_is_refused_before_the_model_loads(capsys):
    assert "apt install" in refusal(main, capsys, "wsd", "unused", "bank", TEXT, "--wordnet", "nowhere")
