"""Whether a guard or a vector is fit to ship: a chat model's answers with it and without, and their judges."""

from langfir.checking.chat_files import Chat, read_chats, read_prompts
from langfir.checking.judges import load_encoder, load_identifier
from langfir.checking.judging import judge
from langfir.checking.ways import answer, check
from langfir.clamp.push import system_prompt

__all__ = [
    "Chat",
    "answer",
    "check",
    "judge",
    "load_encoder",
    "load_identifier",
    "read_chats",
    "read_prompts",
    "system_prompt",
]
