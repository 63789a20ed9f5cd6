"""A pytest plugin that orders the tests, and groups them for `--dist=loadgroup`."""

import pytest

# Each of these takes seconds to set up, so one xdist worker runs all tests that use it.
_EXPENSIVE_FIXTURES = ("chromium", "demo", "virtualenv", "llama", "publisher_server")


@pytest.hookimpl(tryfirst=True)  # xdist reads the groups in its own implementation of this hook
def pytest_collection_modifyitems(config, items):
    if not hasattr(config, "workerinput"):
        return
    for item in items:
        if group := _find_group(item):
            item.add_marker(pytest.mark.xdist_group(group))
    # The longest tests start first, so that the workers finish together.
    items.sort(key=lambda item: not item.nodeid.startswith("tests/e2e/"))


def _find_group(item):
    """Return the name of the expensive server or fixture that `item` uses, or None."""
    # OpenSearch starts on demand, through `servers`. The file, a parameter or a fixture names it.
    names = " ".join([item.nodeid, *item.fixturenames])
    if "servers" in item.fixturenames and "opensearch" in names:
        return "opensearch"
    return next((name for name in _EXPENSIVE_FIXTURES if name in item.fixturenames), None)
