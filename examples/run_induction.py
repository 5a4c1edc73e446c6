"""Teach SmolLM2-135M's pathway to read word senses in one pass, and edit one. Takes every flag of `acros induce`.

With no --data the model writes its own text to learn from. That takes about eight minutes on two cores.
"""

import sys

from huggingface_hub.utils import enable_progress_bars
from transformers import PreTrainedTokenizerBase
from transformers.utils.logging import disable_progress_bar

import acros
from acros.cli import one_line_errors
from acros.cli.induce import induce
from acros.senses import senses_table
from acros.senses.dictionary import dictionary_control
from acros_common.models.generation import greedy_options

USES = [
    ("bank", "She sat on the bank of the river."),
    ("bank", "The bank approved her loan."),
    ("cell", "The prisoner was locked in his cell."),
    ("cell", "Each cell divides and copies its DNA."),
]
WORD = "bank"
PROMPT = "They walked to the bank and"


def main() -> None:
    disable_progress_bar()  # Those of loading and saving weights.
    enable_progress_bars()  # A download's stays.
    print("[1/3] Finding the senses in the model's embeddings, and training it to read them in one pass.", flush=True)
    with one_line_errors("run_induction.py"):
        trainer = induce(sys.argv[1:], output_dir="runs/example", logging_strategy="no", disable_tqdm=False)
    if trainer is None:  # Only the main process reports, and a dry run has nothing to report.
        return

    model, tokenizer = acros.load_model(trainer.args.output_dir)
    report(trainer.run_results())
    print(f"\n[2/3] Reading words with the model that is now in {trainer.args.output_dir}.")
    if model.config.sense_network == "meanings":
        compare_with_untrained(model, tokenizer)

    sentences = [sentence for word, sentence in USES if word == WORD]
    senses_by_sentence = acros.compare_senses(model, tokenizer, sentences, WORD)
    print(f"\n{senses_table(senses_by_sentence, top=5)}")

    top_sense = senses_by_sentence[0][0]
    edit = acros.read_as(model, tokenizer, WORD, top_sense)
    print(f"\n[3/3] Editing {WORD!r}, so that the model reads it as: {', '.join(top_sense.neighbours)}")
    print(f"before: {continue_prompt(model, tokenizer)!r}")
    with edit.apply(model):
        print(f" after: {continue_prompt(model, tokenizer)!r}")


def report(results: dict[str, float]) -> None:
    if "eval_perplexity" in results:
        print(f"\nHeld-out perplexity before (the backbone): {results['eval_backbone_perplexity']:.2f}")
        print(f"Held-out perplexity after:                 {results['eval_perplexity']:.2f}")
    print(f"Gate: {results['gate']:.4f}")
    if "eval_words" in results:
        print(
            f"On {results['eval_words']} held-out words, the cosine between the meaning that one pass reads and the "
            f"one that three prompts find: {results['eval_cosine_with_prompts']:.2f}"
        )


def compare_with_untrained(model: acros.AcrosForCausalLM, tokenizer: PreTrainedTokenizerBase) -> None:
    trained = model.pathway
    pathways = {**dictionary_control(model, tokenizer), "trained": trained}
    for word, sentence in USES:
        print(f"\nThe top sense of {word!r} in: {sentence}")
        for name, pathway in pathways.items():
            model.pathway = pathway
            sense = acros.inspect_senses(model, tokenizer, sentence, word)[0]
            print(f"{name:>11}: {sense.share:4.0%} {', '.join(sense.neighbours)}")
    model.pathway = trained


def continue_prompt(model: acros.AcrosForCausalLM, tokenizer: PreTrainedTokenizerBase) -> str:
    inputs = tokenizer(PROMPT, return_tensors="pt").to(model.device)
    tokens = model.generate(**inputs, **greedy_options(model), max_new_tokens=12, pad_token_id=0)
    return tokenizer.decode(tokens[0], skip_special_tokens=True)


main()
