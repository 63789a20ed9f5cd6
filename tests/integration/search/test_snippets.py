"""Highlighting and snippet selection."""

import pytest

from tests.support.chat import ANA
from tests.support.search import get_snippets


@pytest.mark.parametrize(
    ("language", "text", "q"),
    [("english", "dying", "die"), ("dutch", "gemaakt", "maken"), ("german", "Uebung", "ubungen")],
)
def test_token_is_highlighted_when_its_stem_has_another_prefix(index_texts, language, text, q):
    app = index_texts(text, language=language).app
    assert get_snippets(app.search(q, actor=ANA)) == [f"<mark>{text}</mark>"]
