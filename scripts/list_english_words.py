"""Write acros/senses/english_words.txt from WordNet 3.0: its ordinary lower-case words that inflect no other word."""

import re
from collections import Counter
from pathlib import Path

from acros.senses.words import FUNCTION_WORDS, WORD_LIST
from acros.wsd.wordnet import WordNet, load_wordnet

LICENCE_LINES = 29  # at the head of each of WordNet's data files
FEWEST_USES = 2  # in WordNet's glosses. Rarer lemmas, such as "orang", are mostly fragments where they are tokens.
FEWEST_USES_IF_SHORT = 10
SHORT = 4  # letters


def is_listed(wordnet: WordNet, word: str, uses: int) -> bool:
    """Return whether `word`, which the glosses have `uses` times, is common enough and a lemma in its own right."""
    meanings = wordnet.look_up(word)
    own = [meaning for meaning in meanings if meaning.lemma == word]
    others = [meaning for meaning in meanings if meaning.lemma != word]
    own_tags = sum(meaning.count for meaning in own)
    is_lower_case = any(word in wordnet.synset_of(meaning.key).words for meaning in own)
    is_inflection = bool(others) and sum(meaning.count for meaning in others) >= own_tags
    is_common = own_tags > 0 or uses >= (FEWEST_USES_IF_SHORT if len(word) <= SHORT else FEWEST_USES)
    return is_lower_case and is_common and not is_inflection


def main() -> None:
    """Write the list, under WordNet's licence."""
    wordnet = load_wordnet()
    uses = Counter(re.findall(r"[a-z]{3,}", " ".join(wordnet.glosses()).lower()))
    words = [word for word in sorted(uses) if word not in FUNCTION_WORDS and is_listed(wordnet, word, uses[word])]
    header = Path("/usr/share/wordnet/data.noun").read_text().splitlines()[:LICENCE_LINES]
    licence = [f"# {line[4:].strip()}".rstrip() for line in header]
    WORD_LIST.write_text("\n".join(["# Words of WordNet 3.0, whose licence follows.", *licence, *words]) + "\n")


if __name__ == "__main__":
    main()
