"""Text analysis, tested by which queries match which texts."""

import pytest

from tests.support.chat import ANA, declare_table
from tests.support.search import get_ids, get_snippets, search_ids


def test_url_components_are_searchable(index_texts):
    link = "see https://git.example.org/acme/lighthouse/pull/8"
    search = index_texts(link, "an org chart, for example")
    for query in ("lighthouse", "example.org", link.split()[1], "acme/lighthouse", "git.exam"):
        assert search(query) == [link], query


def test_dotted_name_components_are_searchable(index_texts):
    assert index_texts("check cfg.retry.limit first")("cfg retry") == [
        "check cfg.retry.limit first"
    ]


def test_identifier_matches_as_a_phrase(index_texts):
    search = index_texts("raise max_pool_size", "max size of the pool", "max pool of a size")
    for query in ("max_pool_size", "MAX_POOL_SIZE", "maxPoolSize", "max_pool_si"):
        assert search(query) == ["raise max_pool_size"], query


def test_camel_case_subwords_rank_below_the_whole_word(index_texts):
    search = index_texts("one element", "getElementById", "HTMLElement", "python3")
    assert search("element")[0] == "one element"
    assert set(search("element")[1:]) == {"getElementById", "HTMLElement"}
    assert search("getelementbyid") == search("get_element_by_id") == ["getElementById"]
    assert search('python "python3"') == ["python3"]


def test_ticket_number_matches_exactly(index_texts):
    mention, link = "fixed BUG-412", "https://example.org/browse/BUG-412"
    assert set(index_texts(mention, link, "BUG-413", "412 of one bug")("BUG-412")) == {
        mention,
        link,
    }


def test_emoji_is_a_token(index_texts):
    search = index_texts("shipped 🚀", "shipped", "ok👍🏽", "❤️", "👨‍👩‍👧", "🇫🇷🇩🇪")
    assert search("🚀") == search("shipped🚀") == ["shipped 🚀"]
    assert search("👍") == search("👍🏿") == ["ok👍🏽"]
    assert search("❤") == ["❤️"]
    assert search("🇩🇪") == ["🇫🇷🇩🇪"]
    assert search("👨") == search("🇷🇩") == []


def test_apostrophe_variants_are_folded(index_texts):
    both = {"the tutor's notes", "the tutor’s notes"}
    search = index_texts(*both, "don’t", "l'école", "O'Brien")
    for query in ("tutor's", "tutor’s", "tutorʼs", "tutor´s", "tutors", "tutor"):
        assert set(search(query)) == both, query
    assert search("dont") == search("don't") == ["don’t"]
    assert search("ecole") == ["l'école"]
    assert search("obrien") == search("brien") == ["O'Brien"]


def test_compound_matches_with_or_without_its_hyphen(index_texts):
    search = index_texts("the wi-fi", "the wifi")
    assert search("wifi") == ["the wifi", "the wi-fi"]
    assert search("wi-fi") == ["the wi-fi", "the wifi"]


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("Inés", "ines"),
        ("Ines", "INE\u0301S"),
        ("Łódź", "lodz"),
        ("Straße", "STRASSE"),
        ("İstanbul", "istanbul"),
        ("ΟΔΌΣ", "οδος"),
        ("ёлка", "елка"),
        ("Việt", "viet"),
        ("ＮＴＦＳ", "ntfs"),
        ("ｶﾞｲﾄﾞ", "ガイド"),
        ("ﬁle", "file"),
        ("soft\xadware", "software"),
        ("أسئلة", "اسئلة"),
        ("الدَّرْس", "الدرس"),
        ("١٢٣", "123"),
        ("שָׁלוֹם", "שלום"),
    ],
)
def test_case_accents_and_width_are_folded_and_snippets_keep_the_original(index_texts, text, query):
    app = index_texts(f"a {text} z").app
    assert get_snippets(app.search(f'"{query}"', actor=ANA)) == [f"a <mark>{text}</mark> z"]


def test_indic_vowel_marks_are_not_folded(index_texts):
    assert index_texts("कम", "काम")("काम") == ["काम"]


@pytest.mark.parametrize(
    ("text", "query", "other"),
    [
        ("明天在北京开会", "北京", "京东在北方"),
        ("北京的重要会议", "北京会议", "北京的天气"),
        ("我的猫很可爱", "猫", "我的狗很可爱"),
        ("请安装Python吧", "安装python", "请卸载Python吧"),
        ("東京タワーに行きました", "タワー", "ワタシ"),
        ("ภาษาไทยง่ายนิดเดียว", "ไทย", "ไม่ทันยัง"),
        ("서울에서 만나요", "서울", "울산에서"),
    ],
)
def test_unspaced_script_is_searchable_by_word(index_texts, text, query, other):
    assert index_texts(text, other)(query) == [text]


def test_stop_words_are_searchable(index_texts):
    assert index_texts("why not both", "why both")("why not") == ["why not both"]


def test_programming_language_name_keeps_its_symbols(index_texts):
    search = index_texts("intro to C", "intro to C++", "intro to C#", "see issue#4")
    assert search("c++") == ["intro to C++"]
    assert search("c#") == ["intro to C#"]
    assert search("c")[0] == "intro to C"
    assert search("issue 4") == ["see issue#4"]


def test_mention_and_email_address_are_searchable(environment):
    environment.execute(
        "CREATE TABLE people (id int PRIMARY KEY, name text, email text);"
        "INSERT INTO people VALUES (1, 'kim', 'kim@example.org'), (2, 'lee', 'lee@example.org')"
    )
    app = environment.create_synced_app(declare_table("people", title="name", text=["email"]))
    assert search_ids(app, "@kim") == search_ids(app, "kim@example.org") == {"1"}


def test_html_is_searched_by_visible_text(index_texts):
    code = '<span class="n">app</span><span>.</span><span>start</span> &amp; <b>go</b>od'
    search = index_texts(
        code, "<p>one</p><p>two</p><script>secret</script>", formats={"body": "html"}
    )
    assert search("app.start") == search("good") == [code]
    assert search("span") == search("secret") == search('"onetwo"') == search("amp") == []
    assert get_snippets(search.app.search("app.start", actor=ANA)) == [
        "<mark>app.start</mark> &amp; good"
    ]
    assert search.app.open("message", 1, actor=ANA).full_text == "app.start & good"


def test_markdown_is_searched_by_visible_text(index_texts):
    text = "**un**believable [docs](https://example.org/hidden) `a_b`"
    search = index_texts(text, formats={"body": "markdown"})
    assert search('"unbelievable docs"') == search("a_b") == [text]
    assert search("hidden") == []


def test_exact_match_ranks_above_stem_match(index_texts):
    long_text = "mounting a disk takes a lot of words to explain"
    assert index_texts(long_text, "mounted", "mounts mounts")("mounting")[0] == long_text


@pytest.mark.parametrize(
    ("language", "text", "query"),
    [
        ("english", "she studies", "studying"),
        ("French", "les chevaux", "cheval"),
        ("de", "die Bücher", "buchs"),
        ("es", "cantábamos", "cantar"),
        ("russian", "с книгами", "книгу"),
    ],
)
def test_stemming_uses_the_surface_language(environment, index_texts, language, text, query):
    search = index_texts(text, language=language)
    assert get_snippets(search.app.search(query, actor=ANA))[0].endswith(
        f"{text.split()[-1]}</mark>"
    )
    assert (
        search_ids(environment.create_synced_app(declare_table("messages", language="none")), query)
        == set()
    )


def test_language_column_sets_stemming_for_each_row(environment):
    environment.execute(
        "CREATE TABLE pages (id int PRIMARY KEY, body text, locale text);"
        "INSERT INTO pages VALUES (1, 'chevaux', 'fr-CA'), (2, 'chevaux', 'en'), "
        "(3, 'studies', NULL), (4, 'studies', 'zh'), (5, 'studies', 'English')"
    )
    app = environment.create_synced_app(declare_table("pages", language_column="locale"))
    assert get_snippets(app.search("cheval", actor=ANA)) == ["<mark>chevaux</mark>"]
    assert search_ids(app, "studying") == {"3", "5"}
    environment.execute("UPDATE pages SET locale = 'fr' WHERE id = 2")
    app.sync()
    assert get_ids(app.search("cheval", actor=ANA)) == ["2", "1"]
