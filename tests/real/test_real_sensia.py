"""SENSIA on a pretrained model, from the embedded sample's English and Indonesian."""

import pytest
from transformers import set_seed

import acros
from acros.trainer import InductionArguments, InductionTrainer, SensiaArguments, SensiaTrainer
from acros_common.samples import sample_path

pytestmark = pytest.mark.real


def test_a_few_steps_improve_held_out_retrieval_and_the_target_languages_perplexity(tmp_path):
    set_seed(0)
    model = acros.AcrosForCausalLM.from_backbone("HuggingFaceTB/SmolLM2-135M")
    InductionTrainer(model, InductionArguments(str(tmp_path)))  # Initialises the senses, as `--init_only` does.

    pairs = list(acros.read_parallel(sample_path("sentences.tsv"), columns=["en", "id"]))
    args = SensiaArguments(str(tmp_path), max_steps=10, per_device_train_batch_size=8, save_strategy="no")
    # The trainer drops the held-out pairs from the training pairs.
    trainer = SensiaTrainer(model, args, train_dataset=pairs, eval_dataset=pairs[::5])
    trainer.train()

    before = trainer.unadapted
    after = trainer.results
    assert trainer.filtered.dropped["held out"] == 30
    # Retrieval by the last states takes more steps than these to move.
    assert after["eval_sense_r1"] > before["sense_r1"] + 0.1
    assert after["eval_target_perplexity"] < before["target_perplexity"]
