"""Induce senses in SmolLM2-135M on a small model-written sample. Takes every flag of `acros induce`."""

import sys

from transformers import AutoModelForCausalLM, AutoTokenizer

from acros.cli.induce import induce
from acros_common.cli.errors import one_line_errors
from acros_common.samples import sample_path

with one_line_errors("run_induction.py"):
    trainer = induce(sys.argv[1:], data=str(sample_path("prose.txt")), output_dir="runs/example")

if trainer is not None:  # Only the main process reports, and a dry run has nothing to report.
    results = trainer.run_results()
    if "eval_perplexity" in results:
        print(f"\nHeld-out perplexity before (the backbone): {results['eval_backbone_perplexity']:.2f}")
        print(f"Held-out perplexity after:                 {results['eval_perplexity']:.2f}")
    print(f"Gate: {results['gate']:.4f}")

    # The saved model loads with Transformers alone.
    folder = trainer.args.output_dir
    model = AutoModelForCausalLM.from_pretrained(folder, trust_remote_code=True)
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
    inputs = tokenizer("The river bank was", return_tensors="pt")
    tokens = model.generate(**inputs, max_new_tokens=24, do_sample=False, pad_token_id=tokenizer.eos_token_id)
    text = tokenizer.decode(tokens[0], skip_special_tokens=True)
    print(f"Reloaded from {folder}: {text!r}")

    print("\nFor a real run:")
    print("  acros induce --model HuggingFaceTB/SmolLM2-135M --data corpus.txt --output_dir runs/mine")
