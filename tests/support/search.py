"""Run searches and reduce their pages to ids or snippets."""

from tests.support.chat import ANA


def get_snippets(page):
    return [result.safe_snippet for result in page.results]


def get_ids(page):
    return [result.id for result in page.results]


def search_ids(app, q, actor=ANA, **options):
    """Return the set of ids on the first page."""
    return set(get_ids(app.search(q, actor=actor, **options)))


def search_pages(app, q, actor=ANA, **options):
    """Return every page of results, following the cursors."""
    pages = [app.search(q, actor=actor, **options)]
    while pages[-1].has_more:
        pages.append(app.search(q, actor=actor, cursor=pages[-1].next_cursor, **options))
    return pages


def search_all_ids(app, q, actor=ANA, **options):
    """Return the ids on every page, in order."""
    return [key for page in search_pages(app, q, actor, **options) for key in get_ids(page)]
