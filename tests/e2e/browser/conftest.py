from tests.support.browser import chromium, open_page, page  # noqa: F401
