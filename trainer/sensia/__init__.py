"""SENSIA: adapt an ACROS model to another language (section 4.3 of the paper)."""
