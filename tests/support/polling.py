"""Wait for a condition."""

import inspect
import time

_MIN_INTERVAL_SECONDS = 0.02
_MAX_INTERVAL_SECONDS = 0.25


def wait_until(condition, timeout=30):
    """Call `condition` until it returns a true value, and fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while True:
        called_at = time.monotonic()
        if condition():
            return
        returned_at = time.monotonic()
        assert returned_at < deadline, (
            f"condition is still false after {timeout} s: "
            f"{inspect.getclosurevars(condition).nonlocals}"
        )
        # An expensive condition must leave CPU time for the work that it waits for.
        time.sleep(min(max(returned_at - called_at, _MIN_INTERVAL_SECONDS), _MAX_INTERVAL_SECONDS))
