"""The fixtures of the text engines' suites. Select one engine with `pytest -k NAME`."""

from contextlib import ExitStack, closing, contextmanager, suppress

import pytest

from sightline import Limits
from sightline.config.engines import Engine
from sightline.errors import SightlineError
from tests.support.environment import TestEnvironment
from tests.support.servers import TEXT_ENGINES
from tests.support.servers.postgres import create_database


@pytest.fixture(scope="module", params=TEXT_ENGINES)
def text_engine(request):
    return request.param


@contextmanager
def install_app(environment, servers, text_engine, declarations, settings=None):
    """Yield a synced app of `declarations` on `text_engine`, and then clean up its server."""
    engine = Engine(text=text_engine, **settings or servers.get_settings(text_engine))
    app = environment.create_synced_app(
        *declarations, engine=engine, limits=Limits(search_seconds=60)
    )
    yield app
    if servers.get_settings(text_engine):
        with suppress(SightlineError):
            app.uninstall()


@pytest.fixture
def create_app(environment, servers, text_engine):
    """A function that installs and syncs surfaces on `text_engine`."""
    with ExitStack() as stack:

        def create(*declarations, environment=environment, settings=None):
            app = install_app(environment, servers, text_engine, declarations, settings)
            return stack.enter_context(app)

        yield create


@pytest.fixture(scope="module")
def corpus(request, postgres, migrated_template, servers, text_engine, tmp_path_factory):
    """An app for the module's read-only tests, on the surfaces of its `load_corpus` function."""
    with (
        create_database(postgres, migrated_template) as url,
        closing(TestEnvironment(url, tmp_path_factory.mktemp("corpus"))) as environment,
    ):
        with environment.reuse_connection():
            declarations = request.module.load_corpus(environment)
        with install_app(environment, servers, text_engine, declarations) as app:
            yield app
