"""What each text engine matches, and in which order, on real servers.

The cases give the embedded engine's results. tests/support/servers/<engine>.py declares where
another engine's differ, and docs/reference/engines.md describes those differences.
"""

from typing import NamedTuple

import pytest

from tests.support.chat import declare_table
from tests.support.indexes import fetch_candidate_keys
from tests.support.language_cases import GERMAN_CASES, LANGUAGE_CASES
from tests.support.search import search_all_ids
from tests.support.text_engines import get_known_differences
from tests.support.typed_form_cases import TYPED_FORM_CASES


class Case(NamedTuple):
    """Documents, oldest first, and for each query the letters of those that match: A is the first.

    Letters before a `>` precede those after it. A document is its body, or its values in `rich`.
    `options` are those of a search, or `natural_language` for a question about long content.
    `strict_matches` has the results by time, where they lack the typo-level matches of `queries`.
    """

    documents: list
    queries: dict
    options: dict = {"match": "all"}  # noqa: RUF012
    strict_matches: dict = {}  # noqa: RUF012
    is_german: bool = False  # whether its surface has `language = "german"`


ROLE_TEXTS = ["ant bee cat", "the ant", "bee cat", "the", "cat theme", "ant and the bee", "mount"]
LONG_TEXT = " ".join(f"w{n % 3000}" for n in range(176_000))  # nearly `document_characters`
CASES = {
    "url": Case(
        ["see https://git.example.org/acme/lighthouse/pull/8"],
        {"lighthouse": "A", "example.org": "A"},
    ),
    "dotted_name": Case(["check cfg.retry.limit first"], {"cfg retry": "A"}),
    "snake_case": Case(["raise max_pool_size", "max size of the pool"], {"max_pool_size": "A"}),
    "ticket_number": Case(
        ["fixed BUG-412", "https://example.org/browse/BUG-412", "BUG-413"],
        {"BUG-412": "AB"},
    ),
    "emoji": Case(["shipped 🚀", "shipped"], {"🚀": "A"}),
    "apostrophe": Case(
        ["the tutor's notes", "the tutor’s notes"], {"tutor's": "AB", "tutor’s": "AB"}
    ),
    "accent": Case(["Inés"], {"ines": "A"}),
    "chinese": Case(["明天在北京开会", "京北"], {"北京": "A"}),
    "arabic": Case(["أسئلة الدَّرْس"], {"اسئلة": "A", "الدرس": "A"}),
    "stop_words": Case(["why not both"], {"why not": "A"}),
    "quoted_phrase": Case(
        ["turn it off", "turn that off", "turning it off", "off it, turn"],
        {'"turn it off"': "A"},
    ),
    "language_names": Case(["intro to C++", "intro to C#", "intro to C"], {"c++": "A", "c#": "B"}),
    "mention_and_email": Case(["kim kim@example.org"], {"@kim": "A", "kim@example.org": "A"}),
    "synonym_phrase": Case(["paid leave policy", "we paid, then had to leave"], {"pto": "A"}),
    "synonym_order": Case(["weekly quiz", "weekly test"], {"quiz": "A>B", "test": "B>A"}),
    "all_words": Case(["red fox", "red hen", "fox that is red"], {"red fox": "AC", "red owl": ""}),
    "long_phrase": Case(
        [
            "a b c d e f g h i j k l",
            "a b c d e f g h i j k x",
            "a b c d e f x b c d e f g h i j k l",
        ],
        {'"a b c d e f g h i j k l"': "A"},
    ),
    "phrase_over_punctuation": Case(["Stop. Go now", "go stop"], {'"stop go"': "A"}),
    "exclusion": Case(
        ["disk usb", "disk sticks", "disk usb stick", "disk stick usb", "disk usbc"],
        {"disk -usb": "BE", "disk -stick": "AE", 'disk -"usb stick"': "ABDE", "-usb": "E>B"},
    ),
    "or": Case(
        ["cat food", "hot dog food", "dog hot food", "cat"],
        {'cat OR "hot dog" food': "AB", "cat OR dog": "ABCD"},
    ),
    "many_ors": Case(
        ["a1 b2 c1 d2 e1", "a2 b1 c2 d1 e2", "a1 b1 c1 d1"],
        {"a1 OR a2 b1 OR b2 c1 OR c2 d1 OR d2 e1 OR e2": "AB"},
    ),
    "prefix": Case(
        ["mount ntfs", "mount nfs", "mountain ntfs"],
        {"mount nt": "A", "mount n": "AB", "ntfs mou": "AC", '"mount nt"': "", "mou nfs": "B"},
    ),
    "phrase_prefix": Case(["cfg.retry", "cfg and retry"], {"cfg.ret": "A"}),
    "stem": Case(["mounted disks", "mounting disk"], {"mounting disk": "B>A", '"mounted"': "A"}),
    "subwords": Case(["call getUserId", "the wi-fi"], {"user call": "A", "wifi the": "B"}),
    "typo": Case(["mount ntfs", "mount ntsf"], {"muont ntfs": "A", '"muont" ntfs': ""}),
    "loose_limits": Case(["team printer"], {"taem rpintre": "A"}),
    "no_typo_in_a_number": Case(
        ["order 123456", "order 123457"],
        {"123456 order": "A"},
        strict_matches={"123456 order": "A"},
    ),
    "exact_before_prefix": Case(["car", "cart"], {"car": "A>B"}),
    "more_than_ten_words": Case(
        ["a b c d e f g h i j k l m n o p", "a b c d e f g h i j k"],
        {"a b c d e f g h i j k l m n o p": "A"},
    ),
    "one_way_synonym": Case(
        ["roi", "return on investment", "investment return"],
        {"roi": "A>B", "return on investment": "B"},
    ),
    "synonym_of_several_words": Case(
        ["pto policy", "paid leave policy", "paid policy"],
        {"paid leave policy": "B>A", '"paid leave"': "B", "policy -pto": "BC"},
    ),
    "query_syntax_is_text": Case(
        ["a AND b", "NOT c"],
        {"a AND (b": "A", "NOT c*": "B", "c\\ !not": "B"},
    ),
    "long_token": Case(
        [f"before {'x' * 40_000} {'я' * 200} after", "before after"],
        {"before after": "AB", '"before after"': "B", "я" * 200: "A"},
    ),
    "letters_without_decomposition": Case(
        ["Straße", "Łódź"], {"Straße łódź": "", "Straße": "A", "łódź": "B", "lodz": "B"}
    ),
    "phrase_with_punctuation": Case(["Well, well: stop", "stop well"], {'"well, well: stop"': "A"}),
    "auto_match": Case(
        ROLE_TEXTS,
        {
            "the ant": "ABF",
            "ant the bee": "AF",
            "ant bee cat": "A>BCEF",
            "the ant bee cat -theme": "ABCF",
            'ant "bee cat" zebra': "AC",
            'zebra yak "bee cat" OR mount': "ACG",
            "zebra mount the bee": "ACFG",
            "zebra the yak elk": "",
            "zebra.ant bee.yak elk": "",
            "zebra.ant bee.cat mount": "ACG",
            "z1 z2 z3 z4 z5 z6 z7 z8 z9 z10 z11 mount": "G",
            "the and": "F",
        },
        {},
    ),
    "stop_word_improves_rank": Case(["cat theme", "cat x"], {"cat the": "A>B"}, {}),
    "auto_match_by_time": Case(ROLE_TEXTS, {"the ant bee cat": "A"}, {"sort": "newest"}),
    "any_match": Case(ROLE_TEXTS, {"zebra mount the be": "G"}, {"match": "any"}),
    "any_match_by_time": Case(
        ROLE_TEXTS, {"the ant cat": "F>E>C>B>A"}, {"match": "any", "sort": "newest"}
    ),
    "synonym_in_partial_match": Case(
        ["pto", "paid leave", "paid"], {"zebra yak pto": "AB", "zebra paid leave": "ABC"}, {}
    ),
    "rarity_form_and_proximity": Case(
        [
            "oak rare x x x x x x x x x x",
            "oak x x x x x x x x x x rare",
            "oaks x x x x x x x x x x rare",
            "oak x x x x x x x x x x elm",
            *["elm"] * 20,
        ],
        {"elm oak rare": "A>B>C>D>EFGHIJKLMNOPQRSTUVWX"},
        {},
    ),
    "question": Case(
        [
            "the sky is blue since air scatters sunlight",
            "the sky at night",
            *["the cat is on the mat"] * 5,
            "nothing",
        ],
        {
            "why is the sky blue": "A>BCDEFG",
            "scattering zebras": "A",
            '"the sky" is blue -night': "A",
        },
        {"natural_language": True},
    ),
    "rare_word_in_question": Case(
        ["sourdough starter", *["how do you do it"] * 25],
        {"how sourdough": "A>BCDEFGHIJKLMNOPQRSTUVWXYZ"},
        {"natural_language": True},
    ),
    "inline_html": Case(
        [{"html": "<span>app</span><span>.</span><span>start</span>"}], {"app.start": "A"}
    ),
    "title": Case(
        [{"title": "red fox", "body": "old hen"}, {"title": "old hen", "body": "red fox"}, {}],
        {"fox": "A>B", "hen": "B>A", "fox hen": "AB", '"fox old"': "", '"hen red"': ""},
    ),
    "exact_column": Case(
        [{"code": "mounted disk"}], {"mounted disk": "A", "mounts disk": "", "muonted disk": ""}
    ),
    "document_language": Case(
        [{"body": "cantaban x", "language": language} for language in ("spanish", "english")],
        {"cantar x": "A"},
    ),
    "tenant_synonyms": Case(
        [
            {"body": f"weekly {word}", "tenant": tenant}
            for tenant in (1, 2)
            for word in ("quiz", "exam", "pop poll")
        ],
        {"quiz": "ABDF", "quiz weekly": "ABDF"},
    ),
    "long_document": Case(
        [{"body": f"aardvark {LONG_TEXT} final zeppelin"}, {"body": "zeppelin final"}],
        {
            "zeppelin": "AB",
            "aardvark zeppelin": "A",
            '"final zeppelin"': "A",
            "aardvark zepp": "A",
            "aardvark -zeppelin": "",
            '"aardvark zeppelin"': "",
        },
    ),
}
CASES |= {name: Case(*fields) for name, fields in (TYPED_FORM_CASES | LANGUAGE_CASES).items()}
CASES |= {name: Case(*fields, is_german=True) for name, fields in GERMAN_CASES.items()}
SYNONYMS = [
    ["pto", "paid leave"],
    ["quiz", "test"],
    {"from": "roi", "to": ["return on investment"]},
]
TENANT_SYNONYMS = {1: [["quiz", "exam"]], 2: [["quiz", "pop poll"]]}


def load_corpus(environment):
    """Give each case's documents the case as their owner, and ids that end in their position."""
    for table in ("plain", "rich", "german"):
        environment.execute(
            f"CREATE TABLE {table} (id int PRIMARY KEY, owner text, title text, body text, "
            "html text, code text, phone text, markdown text, language text, tenant int, "
            "at date DEFAULT current_date)"
        )
    for case_index, (name, case) in enumerate(CASES.items()):
        for key, document in enumerate(case.documents, 100 * case_index):
            values = {"body": document} if isinstance(document, str) else document
            values = {"id": key, "owner": name, **values}
            environment.execute(
                f"INSERT INTO {select_surface(case)} ({', '.join(values)}) "
                f"VALUES ({', '.join(['%s'] * len(values))})",
                *values.values(),
            )
    common = {"time": "at", "access": {"owner": "owner"}}
    rich = declare_table(
        "rich",
        title="title",
        text=["body", "html", "code", "phone", "markdown"],
        formats={"html": "html", "markdown": "markdown"},
        substring=["phone"],
        exact=["code"],
        language_column="language",
        synonym_tenant="tenant",
        **common,
    )
    german = declare_table("german", language="german", **common)
    return [declare_table("plain", **common), rich, german]


def select_surface(case):
    if case.is_german:
        return "german"
    return "plain" if isinstance(case.documents[0], str) else "rich"


@pytest.fixture(scope="module")
def app(corpus):
    for tenant, entries in {None: SYNONYMS, **TENANT_SYNONYMS}.items():
        corpus.publish_synonyms(entries, tenant=tenant)
    return corpus


def search_letters(app, name, q, **options):
    """Return the letters of the results of `q` among the documents of the case `name`."""
    surface = select_surface(CASES[name])
    if "natural_language" in options:
        keys = fetch_candidate_keys(app, q, [name], surface=surface, page_size=7, **options)
    else:
        limit = 2 if len(CASES[name].documents) < 10 else 20
        keys = search_all_ids(app, q, name, types=surface, limit=limit, **options)
    return "".join(chr(ord("A") + int(key) % 100) for key in keys)


def format_like(letters, expected):
    """Return `letters` in groups of the sizes that `expected` has, each sorted."""
    groups = []
    for group in expected.split(">")[:-1]:
        groups.append(letters[: len(group)])
        letters = letters[len(group) :]
    return ">".join("".join(sorted(group)) for group in [*groups, letters])


@pytest.mark.parametrize("name", CASES)
def test_each_query_matches_the_expected_documents(app, servers, text_engine, name):
    _, queries, options, strict_matches, _ = CASES[name]
    differences = get_known_differences(servers, text_engine).get(name, {})
    expected = queries | differences
    actual = {q: search_letters(app, name, q, **options) for q in queries}
    assert {q: format_like(actual[q], expected[q]) for q in queries} == expected
    assert all(format_like(actual[q], queries[q]) != queries[q] for q in differences)
    for q in queries if options == {"match": "all"} else ():
        newest_first = search_letters(app, name, q, sort="newest", **options)
        assert list(newest_first) == sorted(strict_matches.get(q, actual[q]), reverse=True), q


def test_result_is_partial_only_if_it_lacks_a_word(app):
    for sort in ("relevance", "newest"):
        page = app.search("ant the bee cat", actor="auto_match", match="any", sort=sort)
        assert {result.id for result in page.results if not result.partial} == {
            min(result.id for result in page.results)
        }
