import pytest

from langfir.checking import read_prompts, system_prompt


@pytest.mark.parametrize(
    ("language", "name"),
    [
        ("deu", "German"),
        ("zh", "Chinese"),
        ("zho_Hant", "Chinese (Traditional script)"),
        ("pt-BR", "Portuguese (Brazil)"),
        ("sr-Latn", "Serbian (Latin script)"),
        ("es-419", "Spanish (Latin America and the Caribbean)"),
    ],
)
def test_the_system_prompt_names_the_script_and_region(language, name):
    assert system_prompt(language) == f"Always answer in {name}."


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("prompts.csv", "id,text,Prompt\n1,a,Why?\n2,b,How?\n"),
        ("prompts.txt", "Why?\n\nHow?\n"),
        ("prompts", '{"id": 1, "prompt": "Why?"}\n{"id": 2, "prompt": "How?"}\n'),
    ],
)
def test_a_column_named_prompt_is_found(name, content, tmp_path):
    (tmp_path / name).write_text(content)
    assert list(read_prompts(tmp_path / name)) == ["Why?", "How?"]


def test_twenty_prompts_are_embedded():
    assert len(list(read_prompts())) == 20
