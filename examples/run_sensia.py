"""Teach SmolLM2-135M some Indonesian from 150 model-written pairs. Takes every flag of `acros adapt`."""

import sys
from pathlib import Path

from acros.cli import one_line_errors
from acros.cli.adapt import adapt, report
from acros.cli.induce import induce
from acros.samples import sample_path

UNTRAINED_MODEL = "runs/example-start"  # An ACROS model that is made here, unless --model names another.

arguments = sys.argv[1:]
given_flags = {argument.partition("=")[0] for argument in arguments}
uses_untrained_model = given_flags.isdisjoint({"--model", "--help", "-h"})

defaults: dict[str, object] = {"model": UNTRAINED_MODEL, "output_dir": "runs/example-id"}
if "--data" not in given_flags:
    defaults["data"] = [str(sample_path("sentences.tsv"))]
    defaults["columns"] = ["en", "id"]
    defaults["target_language"] = "id"

with one_line_errors("run_sensia.py"):
    if uses_untrained_model and not Path(UNTRAINED_MODEL, "config.json").exists():
        induce(["--init_only"], preset="quick", data=str(sample_path("prose.txt")), output_dir=UNTRAINED_MODEL)
    trainer = adapt(arguments, **defaults)

if trainer is not None:  # Only the main process reports, and a dry run has nothing to report.
    print(report(trainer))
    print("\nFor a real run:")
    print("  acros adapt --model runs/mine --data en.txt id.txt --output_dir runs/mine-id")
