"""Completions, corrections and operator values."""

import asyncio

import pytest

from sightline import Engine, Limits, Operator
from sightline.errors import BadRequest
from sightline.search.suggestions.sampling import SAMPLE_SIZE
from tests.support.chat import ANA, BEN, NOBODY, declare_message, declare_table
from tests.support.lessons import GARDEN, LESSON_SCHEMA, QUEUES, declare_lesson, insert_lesson
from tests.support.text_engines import on_each_engine

OPERATORS = {
    "from": Operator(
        filter="fromUserIds",
        lookup="SELECT id FROM users WHERE name = :value",
        suggest="SELECT name FROM users WHERE name ILIKE :prefix || '%' ORDER BY name",
    ),
    "only": Operator(predicates=["brief", "bySaul"]),
}
PREDICATES = {
    "bySam": "doc.author_id = 10",
    "bySaul": "doc.author_id = 12",
    "brief": "length(doc.body) < 5",
}


def get_suggestions(app, q, actor=ANA, **options):
    """Return the texts that are suggested for `q`, and check that each has a result."""
    found = app.suggest(q, actor=actor, **options)
    assert found.degraded == []
    texts = [suggestion.text for suggestion in found.suggestions]
    for text in texts:
        assert app.search(text, actor=actor, **options).results, text
    return texts


@on_each_engine
def test_completes_and_corrects_from_visible_text(environment, servers, engine):
    environment.insert_texts(["carbon paper", "cargo bay", "cargo ship"])
    environment.insert_messages("car", 3 * SAMPLE_SIZE)
    environment.insert_texts(["mount ntfs", "install ntpd", "Zürich office", "mountain"])
    environment.insert_messages("mount ntlm carrot secret", channel=3)
    environment.insert_messages("mount ntsc carpet", author=2)
    environment.execute("INSERT INTO blocks VALUES (1, 2)")
    app = environment.create_synced_app(engine=Engine(text=engine, **servers.get_settings(engine)))
    assert get_suggestions(app, "car") == ["cargo", "carbon"]
    assert get_suggestions(app, "nt") == ["ntfs", "ntpd"]
    assert get_suggestions(app, "Mount  -usb NT") == ["Mount  -usb ntfs"]
    assert get_suggestions(app, "zur") == ["Zürich"]
    assert get_suggestions(app, "muont") == get_suggestions(app, "moount") == ["mount"]
    assert get_suggestions(app, "cargo shpi") == (["cargo ship"] if engine != "meilisearch" else [])
    assert get_suggestions(app, "mountian") == ["mountain"]
    assert get_suggestions(app, "secr") == get_suggestions(app, "secert") == []
    assert get_suggestions(app, "secr", BEN) == get_suggestions(app, "secert", BEN) == ["secret"]
    assert get_suggestions(app, "car", NOBODY) == []

    # The worker is stopped, so the index still has these words.
    environment.execute("UPDATE messages SET body = 'cartoon' WHERE body = 'carbon paper'")
    environment.execute("DELETE FROM messages WHERE body = 'install ntpd'")
    assert get_suggestions(app, "car") == ["cargo"]
    assert get_suggestions(app, "nt") == ["ntfs"]
    app.uninstall()


def test_suggests_words_as_written_within_the_typed_query(environment):
    environment.insert_texts(
        [
            "the disk is there",
            "disk theory",
            "Café au lait",
            "set max_pool_size, or call getUserId",
            "see example.org and an example of organs",
            "it wasn't wasted",
            "a red rose and a rowan",
            "rowan, rowan",
            "Rowan trees",
            "我们在北京大学的图书馆开会",
            "北京的会议",
            f"blob{'x' * 60}",
        ]
    )
    app = environment.create_synced_app()
    for q, expected in {
        "the": ["theory"],
        "how is the disk th": ["how is the disk theory"],
        "cafe": ["Café"],
        "café": [],
        "max_po": ["max_pool_size"],
        "getu": ["getUserId"],
        "example.or": ["example.org"],
        "was": ["wasn't", "wasted"],
        "ro": ["rowan", "rose"],
        "red ro": ["red rose", "red rowan"],
        "rowan ro": ["rowan rose"],
        'lait OR "disk" OR ros': ['lait OR "disk" OR rose'],
        '"red ros': ['"red rose'],
        "(ros) -lait": ["(rose) -lait"],
        "rowna before:2999": ["rowan before:2999"],
        "rowna tre": ["rowna trees"],
        "the ": [],
        "ros AND -lait": ["rose AND -lait"],
        "https://example.or": [],
        "is:red ros": [],
        '"ros"': [],
        "-ros": [],
        "北": ["北京"],
        "北京": ["北京大学"],
        "北京大学的图": ["北京大学的图书"],
        "blob": [],
        "": [],
        "???": [],
        "\0\ud800": [],
    }.items():
        assert get_suggestions(app, q) == expected, q
    assert get_suggestions(app, "ro", limit=1) == ["rowan"]
    assert get_suggestions(app, "ro", filters={"channelIds": 2}) == []
    found = asyncio.run(app.asuggest("ros", actor=ANA))
    assert found.to_json() == {"suggestions": [{"text": "rose"}]}
    with pytest.raises(BadRequest, match="limit must be"):
        app.suggest("ro", actor=ANA, limit=0)
    short_app = environment.create_app(limits=Limits(query_characters=4))
    assert get_suggestions(short_app, "ro") == ["rose"]


def test_later_samples_find_words_that_frequent_ones_hide(environment):
    for word in "cargo", "care", "car":
        environment.insert_messages(word, 1 if word == "cargo" else 30 * SAMPLE_SIZE)
    environment.insert_messages("北京饭店")
    environment.insert_messages("北京大学", 30 * SAMPLE_SIZE)
    app = environment.create_synced_app()
    assert get_suggestions(app, "car") == ["care", "cargo"]
    assert get_suggestions(app, "北京") == ["北京大学", "北京饭店"]


def test_merges_surfaces_and_follows_their_settings(environment):
    environment.execute(
        "CREATE TABLE notes (id serial PRIMARY KEY, title text, body text);"
        "INSERT INTO notes (title, body) VALUES ('Planets', '<b class=\"plain\">plasma</b>')"
    )
    environment.insert_texts(["plank", "plasma"])
    notes = declare_table("notes", title="title", formats={"body": "html"}, typos=False)
    app = environment.create_synced_app(declare_message(), notes)
    assert get_suggestions(app, "pla") == ["plasma", "Planets", "plank"]
    assert get_suggestions(app, "pla", types="message") == ["plank", "plasma"]
    assert get_suggestions(app, "planest") == []
    assert get_suggestions(app, "planets in:t") == ["planets in:title"]
    assert get_suggestions(app, "in:title pla") == ["in:title Planets"]


def test_suggests_words_of_long_content(environment):
    environment.execute(LESSON_SCHEMA)
    insert_lesson(environment, QUEUES, title="Brokerage")
    # Long enough to be read through its passage index.
    filler = " ".join([GARDEN] * 400)
    content = f"# A\n\nCompost heaps steam.\n\n# B\n\n{filler}\n\n# C\n\nStream Gärten, wi-fi."
    insert_lesson(environment, content, title="Garden")
    insert_lesson(environment, "Broken strings", course=3)
    app = environment.create_synced_app(declare_lesson(index_type="text"))
    assert get_suggestions(app, "brok") == ["Brokerage", "broker"]
    assert get_suggestions(app, "gart") == ["Gärten"]
    assert get_suggestions(app, "wi-f") == ["wi-fi"]
    assert get_suggestions(app, "compots") == ["Compost"]
    assert get_suggestions(app, "compost st") == ["compost steam", "compost Stream"]
    # A question needs its words in one chunk.
    assert get_suggestions(app, "compost heaps st") == ["compost heaps steam"]


def test_completes_operator_values_that_have_a_result(environment):
    names = ["Sam", "Sara Lee", "Saul", "Sad", "S_m", "100%", 'Sa" from:"Sam']
    for user_id, name in enumerate(names, 10):
        environment.execute("INSERT INTO users VALUES (%s, %s)", user_id, name)
        channel = 3 if name == "Saul" else 1
        body = "disk" if name == "Sam" else "tape"
        environment.insert_messages(body, int(name != "Sad"), channel, user_id)
    environment.execute("CREATE TABLE notes AS SELECT 1 AS id, 'note' AS body")
    environment.execute("ALTER TABLE notes ADD PRIMARY KEY (id)")
    surface = declare_message(operators=OPERATORS, predicates=PREDICATES)
    app = environment.create_synced_app(surface, declare_table("notes"))
    for q, expected in {
        "from:sa": ["from:Sam", 'from:"Sara Lee"'],
        "disk FROM:": ["disk FROM:Sam"],
        'tape from:"sara l': ['tape from:"Sara Lee"'],
        "from:@sar": ['from:"@Sara Lee"'],
        "from:s_": ["from:S_m"],
        "from:%": [],
        "from:\\": [],
        "from:\0": [],
        "from:Sam": [],
        "from:Sam from:sa": ['from:Sam from:"Sara Lee"'],
        "-from:sa": ["-from:Sam", '-from:"Sara Lee"'],
        "disk -from:sa": [],
        "from:Sam di": ["from:Sam disk"],
        "from:Sam ta": [],
        '"a from:sa"': [],
        "is:": ["is:bySam", "is:brief"],
        "tape IS:B": ["tape IS:brief"],
        "is:bySam is:": ["is:bySam is:brief"],
        "-is:bySam is:": ["-is:bySam is:brief"],
        "is:bySam -is:": [],
        "is:bySam di": ["is:bySam disk"],
        "only:": ["only:brief"],
    }.items():
        assert get_suggestions(app, q) == expected, q
    assert get_suggestions(app, "from:sa", BEN) == ["from:Saul"]
    assert get_suggestions(app, "from:sa", limit=1) == ["from:Sam"]


def test_operator_values_are_read_under_the_role(environment, rls):
    for channel in 1, 3, 7:
        environment.insert_messages(f"disk{channel}", channel=channel)
    # Without the role, or with other claims, the query has no rows.
    suggest = f"""SELECT id FROM channels WHERE id::text LIKE :prefix || '%'
                  AND current_user = '{rls.member}' AND :claims ->> 'sub' = :actor ORDER BY id"""
    app = environment.create_synced_app(
        rls.declare_surface(
            filters={"channelIds": "channel_id"},
            operators={"in": Operator(filter="channelIds", suggest=suggest)},
        )
    )
    assert get_suggestions(app, "in:") == ["in:1"]
    assert get_suggestions(app, "in:", claims={"pass": "7"}) == ["in:1", "in:7"]
    assert get_suggestions(app, "dis", BEN) == ["disk3"]
    assert get_suggestions(app, "in:", None) == get_suggestions(app, "dis", None) == []
