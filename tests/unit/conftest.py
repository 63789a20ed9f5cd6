import pytest


@pytest.fixture(scope="session")
def postgres():
    pytest.fail("a unit test must not use a database: move it to tests/integration")


@pytest.fixture(scope="session")
def servers():
    pytest.fail("a unit test must not use an engine server: move it to tests/integration")
