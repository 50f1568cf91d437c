import pytest

from cbm.errors import without_secrets


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("postgresql+psycopg2://me:hunter2@host:5432/db", "postgresql+psycopg2://host:5432/db"),
        ("https://token@host/a", "https://host/a"),
        ("https://me@corp:a/b ?c@d@host/a", "https://host/a"),
        ("https://git@corp:hunter2@host/a", "https://host/a"),
        ("https://host/a?signature=one two", "https://host/a"),
        ("host?token", "host"),
        ("Max retries exceeded with url: /a?token=b (refused)", "Max retries exceeded with url: /a"),
        ("at http://me:a@one?b=c\nthen http://me:d@two\nKeyError", "at http://one\nthen http://two\nKeyError"),
    ],
)
def test_passwords_and_queries_are_hidden(given, shown):
    assert without_secrets(given) == shown


@pytest.mark.parametrize(
    "text",
    ["ssh://git@host/cbmlab.git", "sqlite:////home/me@corp/mlflow.db", "'Is it a bird? Or a plane?'", "train-?.tar"],
)
def test_a_text_without_secrets_stays_as_it_is(text):
    assert without_secrets(text) == text
