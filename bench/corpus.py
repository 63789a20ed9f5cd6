"""Generate the corpus: real chat history repeated to a given size, with users and queries."""

import re
from datetime import timedelta
from itertools import count, islice
from pathlib import Path

import psycopg
from psycopg.rows import dict_row

SCHEMA = Path(__file__).parent / "schema.sql"
CHANNELS = 5000
WIDTHS = (20, 300, 3000)
USERS_PER_WIDTH = 10
_CONVERSATION_LENGTH = 50  # consecutive messages per channel, so that topics cluster
_BLOCKED_AUTHORS = 20
_COPY_BATCH_SIZE = 1000


def load_corpus(connection, history, size, rng):
    """Insert `size` messages and return the ids of the searching users, by channel count."""
    connection.execute(SCHEMA.read_text())
    authors = assign_author_ids(history)
    repeated = (
        (message, timedelta(days=repetition)) for repetition in count() for message in history
    )
    cursor = connection.cursor()
    with cursor.copy(
        "COPY messages (id, channel_id, author_id, body, created_at) FROM STDIN"
    ) as copy:
        for message_id, (message, time_shift) in enumerate(islice(repeated, size)):
            if message_id % _CONVERSATION_LENGTH == 0:
                channel = rng.randrange(CHANNELS)
            copy.write_row(
                (
                    message_id,
                    channel,
                    authors[message.author],
                    message.text,
                    message.at + time_shift,
                )
            )
    cursor.execute("INSERT INTO channels SELECT generate_series(0, %s)", [CHANNELS - 1])
    cursor.execute(
        "INSERT INTO users SELECT unnest(%s::int[]), unnest(%s::text[])",
        [list(authors.values()), list(authors)],
    )
    ids = count(len(authors))
    users = {width: list(islice(ids, USERS_PER_WIDTH)) for width in WIDTHS}
    for width, searchers in users.items():
        for user in searchers:
            channels = rng.sample(range(CHANNELS), width)
            blocked = rng.sample(range(len(authors)), min(_BLOCKED_AUTHORS, len(authors) // 10))
            cursor.execute("INSERT INTO users VALUES (%s, 'searcher')", [user])
            cursor.execute("INSERT INTO members SELECT %s, unnest(%s::int[])", [user, channels])
            cursor.execute("INSERT INTO blocks SELECT %s, unnest(%s::int[])", [user, blocked])
    cursor.execute("ALTER TABLE messages ADD PRIMARY KEY (id)")
    cursor.execute("CREATE INDEX ON messages (channel_id)")
    cursor.execute("VACUUM ANALYZE")
    return users


def copy_tables(source, target, message_count):
    """Copy the corpus from `source` to `target`, with only the first `message_count` messages."""
    target.execute(SCHEMA.read_text())
    queries = {table: f"TABLE {table}" for table in ("users", "channels", "members", "blocks")}
    queries["messages"] = f"SELECT * FROM messages WHERE id < {message_count:d}"
    for table, query in queries.items():
        with (
            source.cursor().copy(f"COPY ({query}) TO STDOUT") as copy_out,
            target.cursor().copy(f"COPY {table} FROM STDIN") as copy_in,
        ):
            rows = iter(copy_out)
            while block := b"".join(islice(rows, _COPY_BATCH_SIZE)):
                copy_in.write(block)
    target.execute("ALTER TABLE messages ADD PRIMARY KEY (id)")
    target.execute("VACUUM ANALYZE")


def assign_author_ids(history):
    return {
        name: author_id
        for author_id, name in enumerate(sorted({message.author for message in history}))
    }


def iter_documents(url):
    """Yield the rows that the surface indexes, as JSON documents for a search server."""
    with psycopg.connect(url, row_factory=dict_row) as connection:
        for document in iter_rows(connection):
            yield document | {"created_at": document["created_at"].isoformat()}


def iter_rows(connection):
    with connection.cursor("indexed", binary=True) as cursor:
        cursor.itersize = 10_000
        yield from cursor.execute(
            "SELECT m.id, m.body, m.channel_id, m.author_id, m.created_at FROM messages m "
            "JOIN channels c ON c.id = m.channel_id AND c.deleted_at IS NULL "
            "WHERE m.deleted_at IS NULL"
        )


def extract_words(message):
    return list(dict.fromkeys(re.findall(r"\b[a-z]{2,}\b", message.text.lower())))


def draw_words(message, rng, is_searchable):
    candidates = list(filter(is_searchable, extract_words(message)))
    return candidates and rng.sample(candidates, min(len(candidates), rng.randint(1, 3)))


def draw_query(history, rng, is_searchable):
    """Return one to three words of a random message, so that terms follow corpus frequency."""
    while True:
        if drawn := draw_words(rng.choice(history), rng, is_searchable):
            return " ".join(drawn)
