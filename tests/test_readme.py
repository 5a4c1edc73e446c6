"""The README's snippets, run as they stand but for the models' names; and the manual's links."""

import re
import shutil

import pytest

from support.paths import ROOT
from support.readme import EXAMPLES, printed_by
from support.tiny import TURNS, tiny_tokenizer

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.filterwarnings("ignore:.*several tokens", "ignore:an answer had not ended")
def test_the_examples_run(backbone_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(backbone_folder, "tiny")
    tiny_tokenizer(chat_template=TURNS).save_pretrained("tiny")
    language, meanings = (re.sub(r"(HuggingFaceTB|ibm-granite)/[\w.-]+", "tiny", code) for code, _ in EXAMPLES)

    assert [bool(answer.strip()) for answer in printed_by(language)] == [True, True]
    assert sum(int(line.split()[0]) for line in printed_by(meanings)) == 30


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            path = page.parent / target if target else page
            assert path.exists() and (not anchor or anchor in anchors(path)), f"{page.name}: {target}#{anchor}"
    assert all(f"(docs/{page.name})" in PAGES[0].read_text(encoding="utf-8") for page in PAGES[1:])
