"""An AI assistant's surfaces, declared in Python: python surfaces.py USER QUERY"""

import os
import sys

from sightline import Access, Chunks, Engine, IndexDeclaration, Route, Sightline, Watch

WORKSPACES = "SELECT workspace_id FROM workspace_members WHERE user_id = :actor"
IN_WORKSPACE = Access(scope="workspace_id", scopes=WORKSPACES)
# Represents a licence server, which SQL cannot query.
LICENCES = {"1": {"archive"}}


def filter_licensed(user_id, results):
    licences = {None, *LICENCES.get(user_id, ())}
    return [result for result in results if result.fields["licence"] in licences]


SURFACES = [
    IndexDeclaration(
        "conversation",
        enabled=True,
        notes="People return to what the assistant told them, and remember a word or two of it.",
        source="""
            SELECT t.id, t.body, t.created_at, t.conversation_id, c.user_id, c.title AS topic
            FROM turns t JOIN conversations c ON c.id = t.conversation_id AND c.deleted_at IS NULL
        """,
        key="id",
        text=["body"],
        time="created_at",
        group="conversation_id",
        show=["topic"],
        freshness="sync_on_write",
        watch=[
            Watch(table="turns", column="id"),
            Watch(
                table="conversations",
                column="id",
                documents="SELECT id FROM turns WHERE conversation_id = ANY(:keys)",
            ),
        ],
        access=Access(owner="user_id"),
    ),
    IndexDeclaration(
        "history",
        enabled=True,
        notes="The assistant looks up what a user has just done, so it must be there at once.",
        table="history",
        text=["entry"],
        time="created_at",
        freshness="sync_on_write",
        access=Access(owner="user_id"),
    ),
    IndexDeclaration(
        "node",
        enabled=True,
        notes="Knowledge-graph nodes are found by name. They are written in bulk, and can wait.",
        table="graph_nodes",
        title="label",
        text=["aliases", "summary"],
        weight=1.1,
        access=IN_WORKSPACE,
    ),
    IndexDeclaration(
        "draft",
        enabled=True,
        notes="Only for its author and the editors, who search what they have just saved.",
        table="drafts",
        title="headline",
        text=["body"],
        freshness="sync_on_write",
        access=Access(
            any=[
                Route(owner="author_id"),
                Route(scope="workspace_id", scopes=f"{WORKSPACES} AND is_editor"),
            ]
        ),
    ),
    IndexDeclaration(
        "document",
        enabled=True,
        notes="Long, and asked about in other words than their own.",
        table="documents",
        title="title",
        chunks=Chunks(column="markdown", format="markdown"),
        index_type="both",
        show=["licence"],
        access=IN_WORKSPACE,
        access_control=filter_licensed,
    ),
    IndexDeclaration(
        "audit",
        notes="Evidence, read by time and by user. Full-text search would allow bulk discovery.",
    ),
]


def create_app(database_url, chroma_url, **options):
    engine = Engine(text="postgres_fts", vector="chromadb", chromadb={"url": chroma_url})
    return Sightline(database_url, SURFACES, engine=engine, **options)


if __name__ == "__main__":
    user, *words = sys.argv[1:]
    with create_app(os.environ["SIGHTLINE_DATABASE_URL"], os.environ["CHROMA_URL"]) as app:
        app.install()
        app.sync()
        for result in app.search(" ".join(words), actor=user).results:
            print(result.resource_type, result.id, result.safe_snippet)
