"""What both ACROS and LangFIR use, and which is about neither. This file imports nothing, so `--help` stays quick."""
