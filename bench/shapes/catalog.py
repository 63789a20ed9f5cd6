"""The shapes. Each is a function `(connection, run)` that returns the contents of sightline.toml.

A shape in `ACCESS_SHAPES` shares the chat table and its index. Any other creates its own tables.
"""

import tomllib
from functools import partial
from itertools import cycle
from pathlib import Path

from bench import judgments
from sightline.demo.community import read_example_file

_DIRECTORY = Path(__file__).parent
_LONG_DOCUMENT_COUNT = 30
_LONG_DOCUMENT_CHARACTERS = 1_000_000


def _read_chat_settings():
    """Return the benchmark's sightline.toml, and the table of its one surface."""
    settings = tomllib.loads((_DIRECTORY.parent / "sightline.toml").read_text())
    return settings, settings["surface"]["message"]


def _declare_public_table(table, **fields):
    surface = {"enabled": True, "notes": "A shape.", "table": table, "access": {"signed_in": True}}
    return {"surface": {table: surface | fields}}


def declare_unversioned_access(connection, run):
    settings, surface = _read_chat_settings()
    del surface["access"]["version"]
    return settings


def declare_owner_access(connection, run):
    """Treat each channel as the user who owns its messages."""
    settings, surface = _read_chat_settings()
    surface["access"] = {"owner": "channel_id"}
    return settings


def declare_row_security(connection, run):
    connection.execute((_DIRECTORY / "policies.sql").read_text())
    settings, surface = _read_chat_settings()
    del surface["access"]["allow"]
    surface["access"] |= {"role": "reader", "scopes": "SELECT channel_id FROM members"}
    return settings


def load_chat_variant(connection, run, key_sql="{}", time_sql="created_at"):
    """Copy the chat tables. `key_sql` converts an id, and `time_sql` is a message's time."""
    keys = {column: key_sql.format(column) for column in ("id", "channel_id")}
    connection.execute((_DIRECTORY / "variant.sql").read_text().format(time=time_sql, **keys))
    return _read_chat_settings()[0]


def load_chat_without_time(connection, run):
    settings = load_chat_variant(connection, run)
    del settings["surface"]["message"]["time"]
    return settings


def load_chat_with_facets(connection, run):
    """Add two facets, and a sort by a counter that, as real ones are, is 0 for half of the rows."""
    settings = load_chat_variant(connection, run)
    surface = settings["surface"]["message"]
    likes = "(1000 / (1 + m.id * 7919 % 1000) - 1)::int AS likes"
    surface["source"] = surface["source"].replace("SELECT", f"SELECT {likes},", 1)
    surface |= {"facets": ["channelIds", "fromUserIds"], "sorts": {"likes": "-likes"}}
    return settings


def load_community(connection, run):
    """Load the community example with the five surfaces that a search spans by default."""
    connection.execute(read_example_file("schema.sql"))
    connection.execute((_DIRECTORY / "community.sql").read_text().format(size=run.size))
    settings = tomllib.loads(read_example_file("sightline.toml"))
    del settings["surface"]["vault"]
    return settings


def load_products(connection, run):
    columns = ("id", "title", "text", "class", "category", "rating")
    connection.execute(
        "CREATE TABLE products "
        "(id int PRIMARY KEY, title text, text text, class text, category text, rating real)"
    )
    with connection.cursor().copy("COPY products FROM STDIN") as copy:
        for product in judgments.read_json_lines(run.options.products / "corpus.jsonl.gz"):
            copy.write_row([product[column] for column in columns])
    filters = {"classes": "class", "categories": "category"}
    return _declare_public_table(
        "products", title="title", text=["text"], filters=filters, show=["rating"]
    )


def load_long_documents(connection, run, **fields):
    """Concatenate messages into documents of a million characters, or `run.size` if fewer."""
    length = min(_LONG_DOCUMENT_CHARACTERS, run.size)
    lines = cycle(f"{message.text}\n" for message in run.history)
    connection.execute("CREATE TABLE documents (id serial PRIMARY KEY, body text)")
    for _ in range(_LONG_DOCUMENT_COUNT):
        body = ""
        while len(body) < length:
            body += next(lines)
        connection.execute("INSERT INTO documents (body) VALUES (%s)", [body[:length]])
    return _declare_public_table("documents", **fields)


ACCESS_SHAPES = {
    "no_version": declare_unversioned_access,
    "owner": declare_owner_access,
    "row_security": declare_row_security,
}
# Variants of the chat corpus. Their text and UUID keys are in random order.
MESSAGE_SHAPES = {
    "no_time": load_chat_without_time,
    "one_time": partial(load_chat_variant, time_sql="timestamptz '2024-01-01'"),
    "text_keys": partial(load_chat_variant, key_sql="'c' || left(md5({}::text), 24)"),
    "uuid_keys": partial(load_chat_variant, key_sql="md5({}::text)::uuid"),
    "community": load_community,
}
CONTENT_SHAPES = {
    "products": load_products,
    "long_text": partial(load_long_documents, text=["body"]),
    "long_chunks": partial(load_long_documents, chunks={"column": "body"}),
}
SHAPES = ACCESS_SHAPES | MESSAGE_SHAPES | CONTENT_SHAPES
