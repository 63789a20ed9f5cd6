"""Compare `sightline sync` with a minimal Tantivy load of the same rows from Postgres."""

import psycopg
import tantivy

from bench import corpus
from bench.run import measure_megabytes
from bench.timing import measure_call, print_row, print_table_header


def load_bare_tantivy(url, directory):
    """Index with Tantivy's English analyzer, default heap and threads, and one commit."""
    schema = tantivy.SchemaBuilder()
    schema.add_integer_field("id", indexed=True, fast=True)
    schema.add_text_field("body", tokenizer_name="en_stem")
    schema.add_integer_field("channel_id", indexed=True, fast=True)
    schema.add_integer_field("author_id", indexed=True)
    schema.add_date_field("created_at", fast=True)
    index = tantivy.Index(schema.build(), str(directory))
    writer = index.writer()
    with psycopg.connect(url) as connection:
        for key, body, channel, author, created_at in corpus.iter_rows(connection):
            document = tantivy.Document()
            document.add_integer("id", key)
            document.add_text("body", body)
            document.add_integer("channel_id", channel)
            document.add_integer("author_id", author)
            document.add_date("created_at", created_at)
            writer.add_document(document)
    writer.commit()
    writer.wait_merging_threads()
    index.reload()
    return index.searcher().num_docs


def measure_part(run):
    (directory := run.directory / "bare").mkdir()
    bare_seconds, document_count = measure_call(load_bare_tantivy, run.url, directory)
    backfill, [status] = run.backfill, run.app.status().surfaces
    columns = ("Seconds", "Documents", "MB of files", "MB in Postgres", "Time over Tantivy's")
    print_table_header("Backfill from Postgres", "Loader", *columns)
    cells = (
        backfill.seconds,
        status.documents,
        run.file_megabytes,
        run.table_megabytes,
        backfill.seconds / bare_seconds,
    )
    print_row("`sightline sync`", *cells)
    print_row("Bare Tantivy", bare_seconds, document_count, measure_megabytes(directory), 0, 1.0)
