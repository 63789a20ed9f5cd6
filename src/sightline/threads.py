"""Runs a call on a daemon thread."""

import threading
from collections.abc import Callable
from concurrent.futures import Future


def start_call(function: Callable[[], None], thread_name: str) -> Future[None]:
    """Call `function` on a new thread. Unlike an executor's, it never delays the process's exit."""
    future: Future[None] = Future()

    def run_call() -> None:
        try:
            function()
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(None)

    threading.Thread(target=run_call, name=thread_name, daemon=True).start()
    return future
