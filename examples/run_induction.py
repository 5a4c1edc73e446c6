"""Give SmolLM2-135M senses, look at a word's in two sentences, and edit one. Takes every flag of `acros induce`."""

import sys

from transformers import PreTrainedTokenizerBase

import acros
from acros.cli import one_line_errors
from acros.cli.induce import induce
from acros.samples import sample_path
from acros.senses import senses_table
from acros_common.models.generation import greedy_options

WORD = "bank"
SENTENCES = ["She sat on the bank of the river.", "The bank approved her loan."]
PROMPT = "They walked to the bank and"


def main() -> None:
    # The senses need no text. The model-written sample only fits the gate and the attention.
    sample = str(sample_path("prose.txt"))
    with one_line_errors("run_induction.py"):
        trainer = induce(sys.argv[1:], preset="dictionary", data=sample, output_dir="runs/example")
    if trainer is None:  # Only the main process reports, and a dry run has nothing to report.
        return

    results = trainer.run_results()
    if "eval_perplexity" in results:
        print(f"\nHeld-out perplexity before (the backbone): {results['eval_backbone_perplexity']:.2f}")
        print(f"Held-out perplexity after:                 {results['eval_perplexity']:.2f}")
    print(f"Gate: {results['gate']:.4f}\n")

    model, tokenizer = acros.load_model(trainer.args.output_dir)
    senses_by_sentence = acros.compare_senses(model, tokenizer, SENTENCES, WORD)
    print(senses_table(senses_by_sentence, top=5))

    top_sense = senses_by_sentence[0][0]
    edit = acros.read_as(model, tokenizer, WORD, top_sense)
    print(f"\nReading {WORD!r} as: {', '.join(top_sense.neighbours)}")
    print(f"before: {continue_prompt(model, tokenizer)!r}")
    with edit.apply(model):
        print(f" after: {continue_prompt(model, tokenizer)!r}")


def continue_prompt(model: acros.AcrosForCausalLM, tokenizer: PreTrainedTokenizerBase) -> str:
    inputs = tokenizer(PROMPT, return_tensors="pt").to(model.device)
    tokens = model.generate(**inputs, **greedy_options(model), max_new_tokens=12, pad_token_id=0)
    return tokenizer.decode(tokens[0], skip_special_tokens=True)


main()
