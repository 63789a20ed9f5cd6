"""The thread limits of async searches."""

import asyncio
import threading

import pytest

from sightline.errors import RateLimited, ServiceUnavailable
from sightline.search import executor
from sightline.search.executor import SearchExecutor


def run_beside_blocked_searches(blocked, client, types):
    """Return the result of a search while those of the (client, types) in `blocked` are running."""
    search_executor, is_unblocked = SearchExecutor(queue_timeout=0.01), threading.Event()

    async def run_searches():
        tasks = [
            asyncio.create_task(search_executor.run_search(is_unblocked.wait, *arguments))
            for arguments in blocked
        ]
        await asyncio.sleep(0)
        try:
            return await search_executor.run_search(lambda: "done", client, types)
        finally:
            is_unblocked.set()
            assert await asyncio.gather(*tasks) == [True] * len(blocked)
            assert await search_executor.run_search(lambda: "done", client, types) == "done"

    return asyncio.run(run_searches())


def test_client_limit_on_one_selection_does_not_block_other_clients_and_selections():
    blocked = [("ana", ["a", "b"])] * executor.MAX_THREADS_PER_CLIENT_SELECTION
    with pytest.raises(RateLimited):
        run_beside_blocked_searches(blocked, "ana", ["b", "a"])
    assert run_beside_blocked_searches(blocked, "ben", ["a", "b"]) == "done"
    assert run_beside_blocked_searches(blocked, "ana", "c") == "done"


def test_client_cannot_evade_its_limit_by_varying_types():
    blocked = [("ana", str(number)) for number in range(executor.MAX_THREADS_PER_CLIENT)]
    with pytest.raises(RateLimited):
        run_beside_blocked_searches(blocked, "ana", None)


def test_selection_limit_does_not_block_other_selections():
    blocked = [(None, "a")] * executor.MAX_THREADS_PER_SELECTION
    with pytest.raises(ServiceUnavailable):
        run_beside_blocked_searches(blocked, "ana", "a")
    assert run_beside_blocked_searches(blocked, "ana", "b") == "done"


def test_canceled_waiters_release_their_position():
    search_executor, is_unblocked = SearchExecutor(queue_timeout=30), threading.Event()

    async def run_searches():
        limit = executor.MAX_THREADS_PER_CLIENT_SELECTION
        tasks = [
            asyncio.create_task(search_executor.run_search(is_unblocked.wait, "ana", "a"))
            for _ in range(2 * limit + 1)
        ]
        await asyncio.sleep(0)
        for task in tasks[limit:-1]:
            task.cancel()
        is_unblocked.set()
        return await tasks[-1]

    assert asyncio.run(run_searches())
