"""Test helpers under which each search sees every committed write, with no worker."""

from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any

from django.db.backends.base.creation import TEST_DATABASE_PREFIX
from django.test import TransactionTestCase

from sightline.app import Sightline
from sightline.contrib.django.instance import build_arguments, override_sightline
from sightline.contrib.django.settings import build_database_url, get_connection
from sightline.errors import BadConfig
from sightline.search.results import Page
from sightline.search.suggestions.results import Suggestions


class _SyncingSightline(Sightline):
    """Applies the pending changes before each read."""

    def search(self, q: str = "", **options: Any) -> Page:
        self._workers.run_pending_jobs()
        return super().search(q, **options)

    def suggest(self, q: str = "", **options: Any) -> Suggestions:
        self._workers.run_pending_jobs()
        return super().suggest(q, **options)


@contextmanager
def make_writes_searchable() -> Iterator[Sightline]:
    """Install the surfaces in the test database, with no erasure or synonym, until the block ends.

    Raises:
        BadConfig: The database is not a test database, or the test runs inside a transaction.

    Example:
        @pytest.fixture
        def search(transactional_db):
            with make_writes_searchable() as app:
                yield app
    """
    connection = get_connection()
    name, test_name = connection.settings_dict["NAME"], connection.settings_dict["TEST"]["NAME"]
    if not name.startswith(test_name or TEST_DATABASE_PREFIX):
        raise BadConfig(f"{name!r} is not a test database, and its erasures would be deleted.")
    if connection.in_atomic_block:
        raise BadConfig(
            "the test runs in a transaction, whose writes Sightline's connections cannot see.",
            "Use SearchTestCase or TransactionTestCase, or pytest-django's transactional_db.",
        )
    with TemporaryDirectory(prefix="sightline-") as directory:
        arguments = build_arguments(database_url=build_database_url(), path=directory)
        with _SyncingSightline(**arguments) as app, override_sightline(app):
            app.uninstall()
            app.install()
            try:
                yield app
            finally:
                app.uninstall()


class SearchTestCase(TransactionTestCase):
    """Runs each test under `make_writes_searchable`. A `setUp` must call `super().setUp()`."""

    def setUp(self) -> None:
        super().setUp()
        self.enterContext(make_writes_searchable())
