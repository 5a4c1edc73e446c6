"""The embedded sentences, laid out as FLORES is."""

from support.tiny import sentences

CODES = {"en": "eng_Latn", "de": "deu_Latn", "es": "spa_Latn", "fr": "fra_Latn"}


def write_flores(folder):
    for language, code in CODES.items():
        lines = sentences(language, 150)
        for split, part in (("dev", lines[:100]), ("devtest", lines[100:])):
            (folder / split).mkdir(parents=True, exist_ok=True)
            (folder / split / f"{code}.{split}").write_text("\n".join(part) + "\n", encoding="utf-8")
    return folder
