import pytest
import torch
from torch.testing import assert_close

import acros
from acros.cli import main
from acros.samples import sample_path
from acros.senses.last_states import WordUse
from acros.senses.shares import Dictionary
from acros.trainer.induction.meanings import Labeller, PassageRows
from acros.trainer.induction.own_text import write_texts
from acros.trainer.induction.packing import collate_rows
from support import sensia
from support.callbacks import At, kill
from support.cli import printed
from support.induction import make_trainer
from support.tiny import tiny_backbone, tiny_dictionary, tiny_reader

TEXTS = ["The water rose.", "We saw the river.", "People cross the bridge.", "It is so."]


def new_model(tokenizer):
    options = {"num_senses": 4, "sense_network": "meanings", "num_atoms": 24}
    model = acros.AcrosForCausalLM.from_backbone(tiny_backbone(), **options)
    model.tokenizer = tokenizer
    return model


def test_labels_are_what_the_prompts_say_of_each_word_of_each_packed_passage(tokenizer):
    (row,) = PassageRows(TEXTS[:2], tokenizer, 64, packing=True).one_pass()
    batch = collate_rows([row])
    labels = Labeller(tiny_reader(), tokenizer)(batch)
    words = [(0, "water"), (0, "rose"), (1, "saw"), (1, "river")]
    for position, (_, word) in zip(labels.positions, words, strict=True):
        assert tokenizer.decode(batch["input_ids"][0, : position + 1]).endswith(word)

    # Spaces before a sentence are stripped, so the line break that leads a passage is put back.
    prompted = Dictionary(tiny_dictionary(), tokenizer)
    uses = [WordUse(TEXTS[n], (TEXTS[n].index(word), TEXTS[n].index(word) + len(word))) for n, word in words]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("acros.senses.last_states.surroundings", lambda text, *_: "\n" * (text in TEXTS) + text)
        assert_close(labels.meanings, prompted.meanings(uses), atol=1e-4, rtol=1e-4)


def test_rows_cut_no_passage_that_fits_one(tokenizer):
    rows = list(PassageRows(3 * TEXTS, tokenizer, 24, packing=True).one_pass())
    assert [tokenizer.decode(piece) for row in rows for piece in row] == [f"\n{text}" for text in 3 * TEXTS]
    assert all(sum(map(len, row)) <= 24 for row in rows) and len(rows) < 12


def test_training_teaches_the_reader_and_leaves_the_backbone_and_the_atoms(tokenizer, tmp_path):
    options = {"preset": "meanings", "max_steps": 40, "learning_rate": 2e-3, "packing": False, "save_strategy": "no"}
    trainer = make_trainer(tmp_path, new_model(tokenizer), TEXTS, TEXTS, **options)
    frozen = {name: value.clone() for name, value in trainer.model.state_dict().items()}
    frozen = {name: value for name, value in frozen.items() if name.startswith("backbone") or "atoms" in name}
    before = trainer.evaluate()
    trainer.train()
    assert before["eval_cosine_with_prompts"] < 0.5 < 0.9 < trainer.results["eval_cosine_with_prompts"]
    assert trainer.results["eval_words"] == 7
    saved = acros.load_model(tmp_path)[0].state_dict()
    assert all(torch.equal(saved[name], value) for name, value in frozen.items())
    assert "meaning_loss" in trainer.state.log_history[1] and "reader" in (tmp_path / "README.md").read_text()


def test_a_resumed_run_ends_with_the_same_reader(tokenizer, tmp_path):
    def run(folder, **options):
        trainer = make_trainer(tmp_path / folder, new_model(tokenizer), preset="meanings", save_steps=2, **options)
        trainer.train()
        return trainer.model.state_dict()

    with pytest.raises(KeyboardInterrupt):
        run("killed", callbacks=[At(3, kill)])
    assert_close(run("killed", resume_from_checkpoint="last"), run("whole"), rtol=0, atol=0)


def test_a_preset_and_a_pathway_that_do_not_go_together_are_refused(tokenizer, tmp_path):
    with pytest.raises(ValueError, match="sense_network='meanings'"):
        make_trainer(tmp_path, preset="meanings")
    with pytest.raises(ValueError, match="reader untrained"):
        make_trainer(tmp_path, new_model(tokenizer))


def test_a_text_whose_words_the_tokenizer_breaks_is_refused(tokenizer, tmp_path, monkeypatch):
    monkeypatch.setattr("acros.trainer.induction.meanings.TOKENS_TO_JUDGE_BY", 50)
    with pytest.raises(ValueError, match="only 0 words"):
        make_trainer(tmp_path, new_model(tokenizer), ["龘靐齉爩。" * 9], preset="meanings").train()


@pytest.mark.parametrize("backbone", ["lora", "frozen"])
def test_an_adapted_model_has_no_reader_of_the_states_that_it_had(backbone, tokenizer, tmp_path):
    tiny_reader().save_pretrained(tmp_path / "base")
    trainer = sensia.make_trainer(tmp_path / "run", acros.load_model(tmp_path / "base")[0], backbone=backbone)
    trainer.train()
    adapted, _ = acros.load_model(tmp_path / "run")
    assert (adapted.config.sense_network, adapted.pathway.reader) == ("dictionary", None)
    assert acros.inspect_senses(adapted, tokenizer, TEXTS[0], "water")


def test_the_model_writes_the_same_text_for_a_seed_and_leaves_the_random_state(tokenizer):
    model = tiny_reader()
    state = torch.get_rng_state()
    first, again, other = (write_texts(model, tokenizer, 100, seed, progress=False) for seed in (0, 0, 1))
    assert first == again != other and len(first) == 4
    assert torch.equal(state, torch.get_rng_state())


def test_the_command_trains_a_reader_by_default_and_the_model_writes_what_the_text_lacks(
    backbone_folder, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr("acros.cli.induce.FEWEST_TOKENS", 300)
    short = tmp_path / "short.txt"
    short.write_text("The water rose.\n")
    flags = ["induce", "--model", backbone_folder, "--num_senses", 4, "--num_atoms", 24, "--output_dir"]
    assert "writes 300 tokens" in printed(main, capsys, *flags, tmp_path / "a")
    assert "writes 29" in printed(main, capsys, *flags, tmp_path / "b", "--data", short)
    assert "writes" not in printed(main, capsys, *flags, tmp_path / "c", "--data", short, "--max_steps", 1)
    assert {acros.load_model(tmp_path / name)[0].config.sense_network for name in "abc"} == {"meanings"}


def test_the_command_goes_on_with_the_papers_network_where_a_model_or_a_run_has_that(
    acros_folder, backbone_folder, tmp_path
):
    flags = ["induce", "--data", sample_path("prose.txt"), "--max_steps", 1, "--num_senses", 4, "--output_dir"]
    new = [*flags, tmp_path / "b", "--model", backbone_folder]
    on = [*flags, tmp_path / "a", "--model", acros_folder]
    for command in (on, [*new, "--preset", "quick"], [*new, "--resume_from_checkpoint", "last"]):
        main(list(map(str, command)))
    runs = [acros.load_model(tmp_path / name)[0].config.training_runs[-1] for name in "ab"]
    assert [run["settings"]["preset"] for run in runs] == ["quick", "quick"]
