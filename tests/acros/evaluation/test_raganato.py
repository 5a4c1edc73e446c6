import gzip

import pytest

from acros.evaluation import (
    raganato,
)
from support.tiny import tiny_acros, tiny_backbone

LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))


def test_wsd_counts_ties_and_rare_senses(tokenizer, data_sets, wordnet):
    instances = raganato.read_instances(data_sets, wordnet)
    assert (instances[1].question.text, instances[1].question.span) == ("The geese left the bank.", (19, 23))
    metrics = raganato.evaluate(tiny_acros(), tokenizer, instances).metrics
    assert (metrics["first-sense"]["f1"], metrics["first-sense"]["f1_not_first"]) == (pytest.approx(200 / 3), 0)
    for blind in (metrics["sense-norm"], metrics["sense-norm/untrained"]):
        assert (blind["tied"], blind["f1_ties_to_first"]) == pytest.approx((2 / 3, 200 / 3))
    assert not any("sense-" in name for name in raganato.evaluate(tiny_backbone(), tokenizer, instances).metrics)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"<corpus><sentence>", "not whole XML"),
        (b"<other/>", "no <sentence>"),
        (gzip.compress(b'<sentence><instance id="x" lemma="bank" pos="NOUN">b</instance></sentence>'), "has no key"),
        (f'<!DOCTYPE c [<!ENTITY e0 "ha">{LAUGHS}]><c>&e9;</c>'.encode(), "amplification"),
    ],
    ids=["cut", "foreign", "no key", "entities"],
)
def test_bad_wsd_files_are_refused(content, message, tmp_path, wordnet):
    (tmp_path / "a.data.xml").write_bytes(content)
    (tmp_path / "a.gold.key.txt").write_text("t0 bank%1:14:00::")
    with pytest.raises(ValueError, match=message):
        raganato.read_instances(tmp_path, wordnet)
