"""The demo as a visitor meets it: the script on tiny models, and its page in Chromium."""

import os
import re
import shutil
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from support.paths import EXAMPLES, ROOT
from support.scripted import chat_tokenizer
from support.tiny import tiny_backbone

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
PATIENCE_MS = 30_000
MARKUP = '<img id="markup" src="/missing.png"> **bold** ${1+1} {{2}}'
ENGLISH, GERMAN = "The river goes to the sea.", "Der Fluss fließt in das Meer."
GERMAN_QUESTION, ENDLESS = "Wohin fließt der Fluss am Ende?", "Please go on for a long time."

pytestmark = [pytest.mark.real, pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the PATH")]

# The demo, which logs and refuses any connection or name look-up of its own that leaves loopback.
ON_LOOPBACK_ONLY = f"""
import copy, runpy, sys, time

def refuse_other_hosts(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event in ("socket.connect", "socket.bind") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in ("127.0.0.1", "::1", "localhost"):
        print("left loopback:", event, host, flush=True)
        raise OSError("not loopback")

sys.addaudithook(refuse_other_hosts)

import langfir
from support.scripted import Script
complete = langfir.complete

def scripted(model, tokenizer, chats, guards, **options):  # A random model writes no language for the guard to find.
    is_endless = chats[0][-1]["content"].endswith({ENDLESS!r})
    answers = ["We go on" + " and on" * 150 + " to the end."] if is_endless else [{ENGLISH!r}, {GERMAN!r}]
    model = copy.deepcopy(model)  # A script serves one call at a time.
    script = Script(model, tokenizer, {{"": answers}})
    slowly = lambda ids, scores: time.sleep(0.05 * is_endless) or script(ids, scores)
    return complete(model, tokenizer, chats, guards, logits_processor=[slowly], **options)

langfir.complete = scripted

del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    tokenizer = chat_tokenizer()
    tiny_backbone(vocab_size=len(tokenizer), max_position_embeddings=2048).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    # Without these, the demo's own settings decide where it listens and what it sends.
    left_out = re.compile(r"GRADIO_.*|.*_PROXY|HF_HUB_DISABLE_TELEMETRY|HF_HUB_OFFLINE", re.IGNORECASE)
    environment = {name: value for name, value in os.environ.items() if not left_out.fullmatch(name)}
    command = [sys.executable, "-u", "-c", ON_LOOPBACK_ONLY, EXAMPLES / "demo.py"]
    command += ["--chat_model", folder, "--sense_model", folder, "--languages", "de", "--max_new_tokens", "900"]
    environment["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(ROOT / "tests")])
    with subprocess.Popen(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as server:
        log = ""
        try:
            for line in server.stdout:
                log += line
                if "Running on local URL" in line:
                    break
            found = re.search(r"http://127\.0\.0\.1:\d+", log)
            assert found, log
            yield found[0]
        finally:
            server.kill()
            log += server.stdout.read()
    assert "[2/3] Making its guard" in log
    assert "left loopback" not in log, log
    assert "Traceback" not in log, log


@pytest.fixture(scope="module")
def playwright():
    api = pytest.importorskip("playwright.sync_api")
    api.expect.set_options(timeout=PATIENCE_MS)
    return api


@pytest.fixture(scope="module")
def expect(playwright):
    return playwright.expect


@pytest.fixture(scope="module")
def browser(playwright):
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture(scope="module")
def visitors(browser, address):
    """Two pages that share nothing but the server."""
    outside = []

    def refuse(route):
        outside.append(route.request.url)
        route.abort()

    pages = [browser.new_page(reduced_motion="reduce") for _ in range(2)]
    for page in pages:
        page.set_default_timeout(PATIENCE_MS)
        page.route(lambda url: urlsplit(url).hostname != "127.0.0.1", refuse)
        page.goto(address)
    yield pages
    assert not outside


def box(page, label):
    return page.get_by_role("textbox", name=re.compile(f"^{label}"))


def click(page, name, role="button"):
    page.get_by_role(role, name=name, exact=True).click()


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def say(page, text):
    box(page, "Message").fill(text)
    click(page, "Send")


def settle(page, expect):
    expect(page.locator(".generating")).to_have_count(0)


def test_two_visitors_have_their_own_chats_with_corrections_marked(visitors, expect):
    first, second = visitors
    say(first, GERMAN_QUESTION)
    say(second, f"Kolik stojí ten most a kdy byl postaven? {MARKUP}")
    expect(region(first, "Guarded reply")).to_contain_text("Held to German")
    expect(region(first, "Guarded reply").locator("del")).to_contain_text("The")
    expect(region(first, "Plain reply")).to_contain_text(ENGLISH)
    expect(region(second, "Guarded reply")).to_contain_text("stood down")
    expect(second.locator(".question")).to_contain_text(MARKUP)
    assert second.locator("#markup").count() == 0

    say(first, "Und wer hat diese Brücke gebaut?")
    expect(region(first, "Guarded reply").nth(1)).to_contain_text(GERMAN)
    expect(region(second, "Guarded reply")).to_have_count(1)


def test_an_error_goes_at_once_and_a_new_message_or_stop_ends_a_running_answer(visitors, expect):
    page = visitors[0]
    click(page, "New chat")
    say(page, "")
    expect(page.get_by_role("alert")).to_contain_text("the message is empty")
    say(page, ENDLESS)
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(region(page, "Plain reply")).to_contain_text("and on")
    click(page, "Stop")
    settle(page, expect)
    assert "the end" not in region(page, "Plain reply").inner_text()

    click(page, "New chat")
    expect(region(page, "Plain reply")).to_have_count(0)
    say(page, ENDLESS)
    expect(region(page, "Plain reply")).to_contain_text("and on")
    say(page, GERMAN_QUESTION)
    expect(region(page, "Guarded reply").last).to_contain_text("Held to German")
    settle(page, expect)
    expect(region(page, "Guarded reply").last).to_contain_text(GERMAN)
    assert "the end" not in region(page, "Plain reply").first.inner_text()


def test_your_own_word_in_one_paragraph_is_found_edited_and_kept_on_reload(visitors, expect):
    page = visitors[0]
    paragraph = f"The river rose. We crossed the river {MARKUP}. A river is wide."
    click(page, "Meanings", "tab")
    box(page, "Word").fill("zebra")
    click(page, "Find its meanings")
    expect(page.get_by_role("alert")).to_contain_text("zebra")
    box(page, "Texts").fill(paragraph)
    box(page, "Word").clear()
    box(page, "Word").press_sequentially("river\n")
    expect(region(page, "Meaning 1")).to_contain_text("3 of 3 uses")
    expect(region(page, "Meaning 1")).to_contain_text(MARKUP)
    assert page.get_by_role("alert").count() == page.locator("#markup").count() == 0

    page.get_by_role("radio").first.check()
    expect(region(page, "Edited continuation")).to_contain_text("We talked about the river")
    settle(page, expect)
    box(page, "Meaning").fill("money")
    box(page, "Text to continue").fill("No such word")
    click(page, "Continue")
    expect(page.get_by_role("alert")).to_contain_text("lacks 'river'")
    box(page, "Text to continue").fill("river")
    click(page, "Continue")
    expect(region(page, "Edited continuation")).to_be_visible()
    box(page, "Word").fill("mill")
    expect(region(page, "Edited continuation")).to_have_count(0)

    page.reload()
    click(page, "Meanings", "tab")
    expect(box(page, "Texts")).to_have_value(paragraph)
    expect(box(page, "Text to continue")).to_have_value(re.compile("mill"))


def test_a_dark_phone_gets_wide_boxes_with_borders_and_can_upload(browser, address, expect, tmp_path):
    page = browser.new_page(viewport={"width": 390, "height": 800}, color_scheme="dark")
    page.goto(address)
    say(page, GERMAN_QUESTION)
    expect(region(page, "Guarded reply")).to_contain_text("Held to German")
    assert region(page, "Guarded reply").bounding_box()["width"] > 280
    expect(region(page, "Guarded reply")).to_have_css("border-top-width", "1px")

    (tmp_path / "mine.csv").write_text("id,text\n1,One spring\n2,Two springs\n")
    click(page, "Meanings", "tab")
    page.get_by_text("Or a file").click()
    page.locator("input[type=file]").set_input_files(tmp_path / "mine.csv")
    expect(page.locator(".file-preview")).to_contain_text("mine")
    click(page, "Find its meanings")
    expect(region(page, "Meaning 1")).to_contain_text("2 of 2 uses")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
