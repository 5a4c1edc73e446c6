"""A made-up lexicon in WordNet's file format, and small model-written files in the evaluations' formats."""

HEADER = "  1 In the format of WordNet 3.0\n"
FIRST_OFFSET = len(HEADER)
SYNSETS = {
    "noun": [
        ("bank%1:14:00::", 1, 20, 'a lender of money; "the bank closed"'),
        ("bank%1:17:01::", 2, 5, "the edge of a river"),
        ("bank%1:06:00::", 3, 0, "a row of switches"),
        ("goose%1:05:00::", 1, 2, "a large water bird"),
        ("fire_engine%1:06:00::", 1, 0, "a truck that carries hoses"),
        ("callus%1:26:00::", 1, 1, "hard skin"),
        ("mine%1:06:00::", 1, 1, "a pit for ore"),
        ("mail%1:10:00::", 1, 1, "letters"),
    ],
    "verb": [("bank%2:40:00::", 1, 1, "to put money aside"), ("call_up%2:32:00::", 1, 1, "to telephone")],
    "adj": [],
    "adv": [],
}
RAGANATO = """<?xml version="1.0" encoding="UTF-8" ?>
<corpus><text id="d0"><sentence id="d0.s0">
<wf>The</wf><instance id="t0" lemma="goose" pos="NOUN">geese</instance><wf>left</wf><wf>the</wf>
<instance id="t1" lemma="bank" pos="NOUN">bank</instance><wf>.</wf></sentence>
<sentence id="d0.s1"><instance id="t2" lemma="bank" pos="NOUN">Banks</instance><wf>lend</wf></sentence>
</text></corpus>"""
KEYS = "t0 goose%1:05:00::\nt1 bank%1:17:01::\nt2 bank%1:06:00:: bank%1:14:00::\n"
COINCO = """<document><sent><targetsentence> A cat saw a dog on the mat </targetsentence><tokens>
<token id="1" wordform="cat" lemma="cat" problematic="no"><substitutions>
<subst lemma="the" freq="3"/><subst lemma="of" freq="1"/><subst lemma="cat" freq="1"/></substitutions></token>
<token id="2" wordform="a" lemma="a" problematic="no"><substitutions><subst lemma="the"/></substitutions></token>
<token id="3" wordform="dog" lemma="dog" problematic="yes"><substitutions><subst lemma="the"/></substitutions></token>
<token id="4" wordform="saw" lemma="see"><substitutions><subst lemma="and" freq="1"/></substitutions></token>
<token id="5" wordform="mat" lemma="mat"><substitutions><subst lemma="xylophone" freq="1"/></substitutions></token>
<token id="6" wordform="on" lemma="on"><substitutions><subst lemma="in" freq="1"/></substitutions></token>
</tokens></sent></document>"""


def write_wordnet(folder):
    folder.mkdir(parents=True)
    index = []
    for pos, synsets in SYNSETS.items():
        data = HEADER
        for key, number, count, gloss in synsets:
            index.append(f"{key} {len(data):08} {number} {count}\n")
            pointers = f"001 @ {FIRST_OFFSET:08} n 0000" if number > 1 else "000"
            data += f"{len(data):08} 00 {pos[0]} 01 {key.partition('%')[0]} 0 {pointers} | {gloss}  \n"
        (folder / f"data.{pos}").write_bytes(data.encode())
        (folder / f"{pos}.exc").write_text("geese goose\n" if pos == "noun" else "")
    (folder / "index.sense").write_text("".join(sorted(index)))
    return folder


def write_data_sets(folder):
    files = {
        "tiny.data.xml": RAGANATO,
        "tiny.gold.key.txt": KEYS,
        "coinco.xml": COINCO,
        "testset-tokenIDs.txt": "1\n2\n3\n4\n5\n",
        "pairs.tsv": "# Word 1\tWord 2\tHuman (mean)\ncat\tdog\t7.5\ncar\ttree\t1\nsea\tlake\t8\nred\tsalt\t0.5\n",
        "facts.json": '[{"prompt": "One of", "answer": "the"}, {"prompt": "Salt", "answer": "and"},'
        ' {"prompt": "A", "answer": "xylophone"}]',
        "dev.data.txt": "bank\tN\t1-0\tThe bank closed .\tBanks lend .\nbank\tN\t1-2\tA bank lends\tThe river bank\n",
        "dev.gold.txt": "T\nF\n",
        "bank/train.data.txt": "1\tthe bank closed\n1\ta bank lends\n2\tthe river bank\n0\tbank of mud\n",
        "bank/train.gold.txt": "0\n0\n1\n1\n",
        "texts.txt": "The river rose in the night.\nI\nBanks lend money to farmers and to shops.\n",
    }
    (folder / "bank").mkdir()
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder
