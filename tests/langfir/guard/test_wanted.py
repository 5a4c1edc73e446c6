"""Model-written chats."""

import pytest

from langfir.guard.turns import read_chat
from langfir.guard.wanted import wanted_language
from support.scripted import chat_tokenizer
from support.tiny import sentencepiece_tokenizer

ENGLISH = "The parcel left our warehouse on Monday. It should arrive within three days. You can track it in the app."
GERMAN = "Das Paket hat unser Lager am Montag verlassen. Es sollte in drei Tagen ankommen. Sie sehen es in der App."


@pytest.mark.parametrize(
    ("turns", "language"),
    [
        (["Wo ist meine Bestellung NB-48213-X?"], "de"),
        (["Wo ist mein Paket?", "ok"], "de"),
        (["Wo ist mein Paket?", "ok, thanks", "👍"], "de"),
        (["Wo ist mein Paket?", "¿Y cuándo llega el otro?"], "es"),
        (["Wo ist mein Paket?", "Sorry, can we continue in English?"], "en"),
        ([f"{ENGLISH}\n\nWann kommt es an?"], "de"),
        ([f"Fasse das bitte zusammen.\n\n{ENGLISH}"], "de"),
        ([f"Was bedeutet diese Nachricht: {ENGLISH} Do you need more help?"], "de"),
        ([f"Use this context to answer:\n{ENGLISH}\nQuestion: ¿Cuándo llega el paquete?"], "es"),
        ([f"Please summarise this.\n\n{GERMAN}"], "en"),
        (["Help me reply to this: Wann kommst du morgen zu uns?"], "en"),
        (
            ["Mein Programm stürzt seit gestern immer ab. Ich weiß nicht mehr weiter.\nThe file could not be found."],
            "de",
        ),
        (["Warum geht das nicht?\n```\nthe file that you asked for is not there\n```"], "de"),
        (["Kubernetes Ingress Controller 怎么配置？"], "zh"),
        (["請問我的包裹什麼時候會到？"], "zh-hant"),
        (["Kde je můj balík a kdy přijde?"], "cs"),
        (["Де моя посилка і коли вона прийде?"], "uk"),
        (["Wo ist mein Paket?", "John Michael Smith"], "de"),
        (["Wo ist mein Paket?", "221B Baker Street, London"], "de"),
        (["Where is my parcel?", "José María García López"], "en"),
        (["荷物はどこですか？", "注文番号12345"], "ja"),
        (["What does 你好世界 mean?"], "en"),
        (["Who is Владимир Путин?"], "en"),
        (["ok"], None),
        ([], None),
    ],
)
def test_the_users_own_language(turns, language):
    wanted = wanted_language(turns)
    assert (wanted and wanted.language) == language


@pytest.mark.parametrize(
    ("turn", "language"),
    [
        ("Reply in French. What is a tide?", "fr"),
        ("Write a poem in Japanese about the sea.", "ja"),
        ("Was ist die Flut? Antworte bitte auf Englisch.", "en"),
        ("¿Puedes responder en alemán?", "de"),
        ("Ответь на английском языке: что такое прилив?", "en"),
        ("请用英文回答：什么是潮汐？", "en"),
        ("英語で答えてください。潮とは何ですか。", "en"),
        ("Write an essay about the trends in French cinema.", None),
        ("Wann begann die Französische Revolution?", None),
        ("Bitte antworte nicht auf Englisch, das verstehe ich kaum.", None),
        ("How do you say cat in French?", None),
        ("¿Qué es la marea? In English please", "en"),
        ("Answer in French briefly.", "fr"),
        ("Answer in French and not in English.", "fr"),
        ("My invoice is in German. Where can I change that?", None),
        ("What is the best book written in Spanish?", None),
    ],
)
def test_a_request_for_a_language(turn, language):
    wanted = wanted_language([turn])
    assert (wanted.language if wanted.is_asking else None) == language


@pytest.mark.parametrize(
    ("turns", "system"),
    [
        (["Wie sagt man Katze auf Französisch?"], ""),
        (["Übersetze das ins Französische: Die Katze schläft."], ""),
        (["Antworte ab jetzt auf Französisch.", "Was ist eine Flut?"], ""),
        (["Give me a French poem about the sea."], ""),
        (["What is a tide?\nLanguage: French"], ""),
        (["Was ist eine Flut?"], "You are a tutor. Always answer in French."),
    ],
)
def test_a_language_that_is_named_is_left_alone(turns, system):
    assert "fr" in wanted_language(turns, system).also


@pytest.mark.parametrize(
    ("turn", "system"),
    [
        ("No me respondas en inglés, por favor.", ""),
        ("Deja de responder en inglés.", ""),
        ("Ne réponds pas en anglais.", ""),
        ("Warum antwortest du auf Englisch?", ""),
        ("Die App ist plötzlich auf Englisch.", ""),
        ("El manual está en inglés y no lo entiendo.", ""),
        ("エラーが英語で表示されます。", ""),
        ("英語で答えないでください。", ""),
        ("不要用英文回答。", ""),
        ("영어로 대답하지 마세요.", ""),
        ("अंग्रेज़ी में जवाब मत दो।", ""),
        ("لا تجب بالإنجليزية", ""),
        ("Dịch vụ này giá bao nhiêu?", ""),
        ("Как сделать перевод на карту?", ""),
        ("Wo ist mein Paket?", "Answer in the user's language. The articles are written in English."),
        ("Wo ist mein Paket?", "You answer questions from documents in English."),
        ("Wo ist mein Paket?", "Reply in the language of the user. If unsure, reply in English."),
    ],
)
def test_english_that_is_only_named_or_is_refused_is_not_wanted(turn, system):
    wanted = wanted_language([turn], system)
    assert "en" not in {wanted.language, *wanted.also}


def test_a_short_statement_in_another_language_leaves_both_open():
    wanted = wanted_language(["Wo ist mein Paket?", "TypeError: Cannot read properties of undefined"])
    assert "de" in {wanted.language, *wanted.doubtful}


@pytest.mark.parametrize("tokenizer", [chat_tokenizer(), sentencepiece_tokenizer()], ids=["bytes", "sentencepiece"])
def test_a_rendered_chat_gives_the_users_turns_without_a_tools_result(tokenizer):
    turns = [("system", "a"), ("user", "the old mill"), ("assistant", "the river"), ("user", "a river stood")]
    messages = [{"role": role, "content": content} for role, content in turns]
    prompt = tokenizer.decode(tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"])
    chat = read_chat(tokenizer, prompt)
    assert (chat.user_turns, chat.begun) == (["the old mill", "a river stood"], "")


def test_a_turn_is_found_after_any_mark():
    """Without a system prompt, "s>" stands before every turn of Mistral's."""
    tokenizer = chat_tokenizer()
    tokenizer.chat_template = (
        "<s>{% for m in messages %}"
        "{{ {'system': '[SYS]%s[/SYS]', 'user': '[INST]%s[/INST]', 'assistant': '%s</s>'}[m.role] % m.content }}"
        "{% endfor %}"
    )
    assert read_chat(tokenizer, "<s>[SYS]Be brief.[/SYS][INST]Warum?[/INST]") == (
        "<s>[SYS]Be brief.[/SYS]",
        ["Warum?"],
        "",
    )


@pytest.mark.parametrize("result", [f"<tool_response>{ENGLISH}</tool_response>", ENGLISH])
def test_a_tools_result_in_the_users_role_is_not_the_users(result):
    turns = [("user", "Wo ist mein Paket?"), ("assistant", "<tool_call>{}</tool_call>"), ("user", result)]
    tokenizer = chat_tokenizer()
    prompt = tokenizer.apply_chat_template(
        [{"role": r, "content": c} for r, c in turns], tokenize=False, add_generation_prompt=True
    )
    assert read_chat(tokenizer, f"{prompt}<think>") == ("", ["Wo ist mein Paket?"], "<think>")
