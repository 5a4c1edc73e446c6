"""Whether a vector is fit to ship: a chat model's answers with it and without, and the judges of those answers."""

from langfir.checking.judges import load_encoder, load_identifier
from langfir.checking.judging import judge
from langfir.checking.ways import answer, check, read_prompts
from langfir.clamp.push import system_prompt

__all__ = ["answer", "check", "judge", "load_encoder", "load_identifier", "read_prompts", "system_prompt"]
