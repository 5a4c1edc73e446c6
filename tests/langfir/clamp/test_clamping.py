import pytest
import torch

import langfir
from langfir.clamp.contrast import EMBEDDED_LANGUAGES, embedded_sentences, other_languages
from langfir.clamp.conversations import conversations
from langfir.cli import main
from support.cli import printed, refusal
from support.tiny import sentences, tiny_acros, tiny_backbone, tiny_tokenizer, with_lora

GERMAN = sentences("de", 24)
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}<end>{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
).replace(": ", ":\n")


def discover(model, tokenizer, **options):
    return langfir.discover(model, tokenizer, **{"sentences": GERMAN, "language": "de", "method": "clamp", **options})


def test_a_conversation_knows_its_words_and_the_token_before_each_later_answer():
    tokenizer = tiny_tokenizer(chat_template=TEMPLATE)
    (conversation,) = conversations(tiny_backbone(), tokenizer, ["user", " one ", "two", "assistant", "odd"], {})
    ids = conversation.ids
    assert tokenizer.decode(ids) == "user:\nuser<end>assistant:\none<end>user:\ntwo<end>assistant:\nassistant"
    assert tokenizer.decode([ids[position] for position in conversation.words]) == "useronetwoassistant"
    (opening,) = conversation.openings
    assert tokenizer.decode(ids[: opening + 1]).endswith("two<end>assistant:\n")


def test_long_texts_are_cut_to_fit_the_model(tokenizer):
    found = list(conversations(tiny_backbone(max_position_embeddings=64), tokenizer, ["字" * 500] * 4, {}))
    assert len(found) == 2 and all(len(each.ids) <= 64 and len(each.openings) == 1 for each in found)


@pytest.mark.parametrize("template", [None, TEMPLATE, "{{ messages[0].content }} said:"], ids=["none", "chat", "odd"])
@pytest.mark.parametrize("make_model", [tiny_backbone, tiny_acros, lambda: with_lora(tiny_backbone())])
def test_a_clamp_needs_only_sentences_is_seeded_and_changes_the_text(template, make_model):
    model = make_model()
    tokenizer = tiny_tokenizer(chat_template=template)
    vector = discover(model, tokenizer)
    assert str(vector).startswith("de: clamp at layers 0-1, strength 1, against en, es, fr, it")
    assert torch.equal(vector.clamp.readers, discover(model, tokenizer).clamp.readers)
    options = {"chat": bool(template), "guard": False, "max_new_tokens": 12}
    plain, steered = langfir.continue_texts(model, tokenizer, ["The bank"] * 2, [None, vector], **options)
    assert plain != steered


def test_english_works_as_a_target(tokenizer):
    vector = discover(tiny_backbone(), tokenizer, sentences=sentences("en", 24), language="en-GB")
    assert tuple(vector.clamp.other_languages) == EMBEDDED_LANGUAGES[1:]


def test_a_contrast_replaces_or_extends_the_embedded_languages(tokenizer):
    def names(**options):
        return list(discover(tiny_backbone(), tokenizer, **options).clamp.other_languages)

    assert names(contrast=sentences("fr")) == ["your contrast"]
    assert names(contrast={"fra": sentences("fr"), "en": sentences("en")}) == ["fr", "en"]
    assert names(contrast={"ms": sentences("id")}, extend_contrast=True)[-2:] == ["ko", "ms"]


@pytest.mark.parametrize("language", EMBEDDED_LANGUAGES)
def test_each_embedded_language_is_accepted_as_itself_and_refused_as_another(language):
    own = embedded_sentences(language)
    assert len(set(own)) == 20 and language not in other_languages(own, language)
    with pytest.raises(ValueError, match="the sentences look like"):
        other_languages(own, "pl")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sentences": GERMAN[:19]}, "20 different sentences or more, and there are 19"),
        ({"sentences": GERMAN[:1] * 30}, "there are 1;"),
        ({"sentences": sentences("en", 24)}, "look like English"),
        ({"sentences": sentences("es", 24), "language": "pt"}, "look like Spanish"),
        ({"contrast": GERMAN}, "the same text"),
        ({"contrast": sentences("de", 60)[30:]}, "the clamp's own language"),
        ({"contrast": {"deu": sentences("fr")}}, "the clamp's own language"),
        ({"contrast": sentences("fr", 3)}, "8 or more"),
        ({"contrast": {}}, "contrast is empty"),
        ({"layer": 1}, "takes no SAE, layer or scale"),
        ({"method": "clamps"}, "use one of clamp"),
        ({"method": "diffmean"}, "ask for sae-free"),
        ({"method": None, "extend_contrast": True}, "only a clamp"),
    ],
)
def test_bad_input_is_refused_before_the_model_runs(options, message, tokenizer):
    model = tiny_backbone()
    model.register_forward_pre_hook(lambda *_: pytest.fail("the model ran"))
    with pytest.raises(ValueError, match=message):
        discover(model, tokenizer, **options)


def test_the_commands_make_and_apply_a_clamp(backbone_folder, tmp_path, capsys):
    for language in ("de", "en", "fr"):
        (tmp_path / language).write_text("\n".join(sentences(language)), encoding="utf-8")
    command = ["discover", "--method", "clamp", "--language", "de", "--output_dir", tmp_path / "vectors"]
    assert "look like English" in refusal(main, capsys, *command, "--model", "absent", "--data", tmp_path / "en")

    contrast = ["--contrast_language", "fr", tmp_path / "fr"]
    output = printed(main, capsys, *command, "--model", backbone_folder, "--data", tmp_path / "de", *contrast)
    assert "de: clamp at layers 0-3, strength 1, against fr" in output.splitlines()

    generate = ["generate", "The bank", "--model", backbone_folder, "--vectors", tmp_path / "vectors", "--keep_code"]
    assert printed(main, capsys, *generate, "--strength", 50) != printed(main, capsys, *generate, "--strength", 0)
