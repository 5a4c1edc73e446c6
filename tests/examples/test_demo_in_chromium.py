"""The demo as a visitor meets it: the script on tiny models, and its page in Chromium."""

import os
import re
import shutil
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from support.paths import EXAMPLES
from support.tiny import TURNS, sentences, tiny_backbone, tiny_tokenizer

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
PATIENCE_MS = 60_000
MARKUP = '<img id="markup" src="/missing.png"> **bold** ${1+1}'

pytestmark = [pytest.mark.real, pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the PATH")]

# The demo, which logs and refuses any connection or name look-up of its own that leaves loopback.
ON_LOOPBACK_ONLY = """
import functools, runpy, sys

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

import langfir  # A random model writes no language for the guard to find, so every token is steered.
langfir.generate = functools.partial(langfir.generate, guard=False)

del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    tiny_backbone(max_position_embeddings=1024).save_pretrained(folder)
    tiny_tokenizer(chat_template=TURNS).save_pretrained(folder)
    # Without these, the demo's own settings decide where it listens and what it sends.
    left_out = re.compile(r"GRADIO_.*|.*_PROXY|HF_HUB_DISABLE_TELEMETRY|HF_HUB_OFFLINE", re.IGNORECASE)
    environment = {name: value for name, value in os.environ.items() if not left_out.fullmatch(name)}
    command = [sys.executable, "-u", "-c", ON_LOOPBACK_ONLY, EXAMPLES / "demo.py"]
    command += ["--chat_model", folder, "--sense_model", folder, "--max_new_tokens", "8"]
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
    assert "[3/3] Building" in log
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


def problem(page):
    return page.get_by_role("tabpanel").get_by_role("textbox", name="Please check your input")


def click(page, name, role="button"):
    page.get_by_role(role, name=name, exact=True).click()


def choose_language(page, name):
    page.get_by_label("Language", exact=True).click()
    page.get_by_role("option", name=name).click()


def finished_text(page, label, expect):
    expect(box(page, label)).not_to_have_value("")
    expect(page.locator(".generating")).to_have_count(0)
    return box(page, label).input_value()


def test_two_visitors_chat_in_their_own_languages(visitors, expect):
    first, second = visitors
    choose_language(first, "German")
    choose_language(second, "Another language")
    box(second, "Language code").fill("es")
    box(second, "Sentences").fill("\n".join(sentences("es")))
    for page in visitors:
        box(page, "Question").fill("What is a bank?")
        click(page, "Answer")
    plain = [finished_text(page, "Unsteered answer", expect) for page in visitors]
    steered = [finished_text(page, "Steered answer", expect) for page in visitors]
    assert plain[0] == plain[1]
    assert len({plain[0], *steered}) == 3

    first.get_by_role("spinbutton").fill("0")
    click(first, "Answer")
    expect(box(first, "Steered answer")).to_have_value(plain[0])
    expect(box(second, "Steered answer")).to_have_value(steered[1])


def test_a_bad_question_gets_a_message(visitors, expect):
    page = visitors[0]
    click(page, "Chat", "tab")
    for question, message in [("", "the question is empty"), ("a" * 501, "has 501 characters")]:
        box(page, "Question").fill(question)
        click(page, "Answer")
        expect(problem(page)).to_have_value(re.compile(message))
    box(page, "Question").fill("Why?")
    click(page, "Answer")
    expect(problem(page)).to_be_hidden()


def test_a_meaning_changes_the_continuation_and_markup_stays_text(visitors, expect):
    page, other = visitors
    for each in visitors:
        click(each, "Senses", "tab")
    box(page, "Second sentence").fill(MARKUP)
    click(page, "Show the senses")
    expect(problem(page)).to_have_value(re.compile(f"'bank' is not a word of '{re.escape(MARKUP)}'"))
    assert page.locator("#markup").count() == 0

    box(page, "Second sentence").fill(f"{MARKUP} bank")
    box(page, "Text to continue").fill("bank")
    click(page, "Show the senses")
    expect(page.get_by_role("meter").first).to_be_visible()
    expect(problem(page)).to_be_hidden()
    page.get_by_role("radio").first.check()
    edited = finished_text(page, "Edited continuation", expect)
    assert edited != finished_text(page, "Unedited continuation", expect)

    box(page, "Text to continue").fill(f"{MARKUP} bank")
    click(page, "Continue")
    expect(box(page, "Edited continuation")).to_have_value(re.compile(f"^{re.escape(MARKUP)} bank"))
    assert page.locator("#markup").count() == 0

    click(other, "Continue")
    expect(problem(other)).to_have_value(re.compile("no meaning is chosen"))
