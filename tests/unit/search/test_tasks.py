"""The task runner that keeps one surface from delaying the others."""

import threading
from contextlib import closing

import pytest

from sightline.search.tasks import TaskRunner, TaskTimeout


@pytest.fixture
def runner():
    with closing(TaskRunner(timeout=0.2)) as runner:
        yield runner


@pytest.fixture
def event():
    event = threading.Event()
    yield event
    event.set()


def raise_key_error():
    raise KeyError


def test_single_task_runs_on_the_calling_thread(runner):
    assert runner.run_tasks({"a": threading.get_ident}, ()) == {"a": threading.get_ident()}


def test_task_behind_blocked_ones_runs(runner, event):
    outcomes = runner.run_tasks({**dict.fromkeys(range(10), event.wait), "last": lambda: 1}, ())
    assert outcomes.pop("last") == 1
    assert all(isinstance(outcome, TaskTimeout) for outcome in outcomes.values())
    assert runner.is_abandoned(0) and not runner.is_abandoned("last")


def test_thread_count_is_bounded(runner, event):
    initial_count = threading.active_count()
    outcomes = runner.run_tasks({"first": lambda: 1, **dict.fromkeys(range(200), event.wait)}, ())
    assert outcomes["first"] == 1
    assert threading.active_count() - initial_count <= 32
    assert runner.run_tasks({"first": lambda: 2}, (), has_other_results=True) == {"first": 2}


def test_slow_task_is_awaited_while_no_other_has_succeeded(runner, event):
    threading.Timer(0.5, event.set).start()
    outcomes = runner.run_tasks({"slow": event.wait, "failed": raise_key_error}, (KeyError,))
    assert outcomes["slow"] is True
    assert isinstance(outcomes["failed"], KeyError)


def test_fatal_error_is_raised_without_waiting_for_other_tasks(runner, event):
    with pytest.raises(KeyError):
        runner.run_tasks({"blocked": event.wait, "failed": raise_key_error}, ())


def test_delays_of_one_key_accumulate(runner, event):
    outcomes = (runner.run_tasks({"a": lambda: event.wait(0.08)}, (), True) for _ in range(3))
    assert any(isinstance(outcome["a"], TaskTimeout) for outcome in outcomes)
