"""The order and the failures of a writer's background writes."""

import threading
import time

import pytest

from sightline.engines.background_writes import BackgroundWrites


def test_writes_overlap_unless_they_share_a_key():
    writes, barrier, finished = BackgroundWrites(), threading.Barrier(2, timeout=30), []

    def write_slowly():
        time.sleep(0.05)
        finished.append("first")

    for key in "ab":
        writes.start_write({key}, barrier.wait)
    writes.finish_writes()
    writes.start_write({"a", "b"}, write_slowly)
    writes.start_write({"b"}, lambda: finished.append("second"))
    writes.finish_writes()
    assert finished == ["first", "second"]


def test_failure_is_raised_until_close_which_waits_for_other_writes():
    writes, release, finished = BackgroundWrites(), threading.Event(), []
    writes.start_write({"a"}, lambda: 1 / 0)
    writes.start_write({"b"}, lambda: finished.append(release.wait(30)))
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            writes.finish_writes()
    threading.Timer(0.02, release.set).start()
    writes.close()
    assert finished == [True]
