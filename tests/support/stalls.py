"""Make a method hang until the test releases it."""

import threading
from contextlib import contextmanager

import pytest


@contextmanager
def stall_method(owner, name, should_stall=lambda *arguments: True):
    """Until the block ends, block each call of `owner.name` for which `should_stall` holds.

    Yield the list of the arguments of the blocked calls.
    """
    original, released, stalled_calls = getattr(owner, name), threading.Event(), []

    def call_after_release(*arguments, **options):
        if should_stall(*arguments):
            stalled_calls.append(arguments)
            released.wait()
        return original(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, call_after_release)
        try:
            yield stalled_calls
        finally:
            released.set()
