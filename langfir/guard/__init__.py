"""The guard: let a chat model write, and steer only where it leaves the language. This method is ours.

`wanted` reads which language a chat asks for, `watching` finds where an answer goes wrong, `answer` says how that part
is written again, and `rewriting` runs `generate` to do it. `language_guard` is the artifact for many languages.
"""
