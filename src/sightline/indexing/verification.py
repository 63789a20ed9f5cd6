"""Tracks the periodic checks that are due: maintenance, the sweep, and each surface's indexes."""

import time
from collections.abc import Callable, Iterable

from sightline.indexing.task_pool import TaskKey

# Verifying an embedded index leaves a thread running for half a second, so idle checks are paced.
_SURFACE_CHECK_INTERVAL = 0.1


class VerificationRound:
    """The checks, by task key, that have yet to succeed. One thread may use it."""

    def __init__(self) -> None:
        self._due: dict[TaskKey, None] = {}  # oldest first
        self._running: set[TaskKey] = set()
        self._required: set[TaskKey] = set()
        self._next_surface_check_at = 0.0

    @property
    def is_complete(self) -> bool:
        """Whether each check of the last `require_checks` has since started and succeeded."""
        return not self._required

    def add_checks(self, keys: Iterable[TaskKey]) -> None:
        self._due |= dict.fromkeys(keys)

    def require_checks(self, keys: list[TaskKey]) -> None:
        """Add `keys` as checks that a caller waits for, and that are not paced."""
        self.add_checks(keys)
        self._required = set(keys)
        self._running -= self._required

    def is_due(self, key: TaskKey) -> bool:
        return key in self._due

    def select_surfaces(self, can_start: Callable[[TaskKey], bool]) -> set[str]:
        """Return the surfaces to check even if they have no other work: every required one, and
        the oldest other one for which `can_start` holds."""
        keys = [key for key in self._required if key in self._due]
        if self._due and time.monotonic() >= self._next_surface_check_at:
            keys += [key for key in self._due if key.surface and can_start(key)][:1]
        return {key.surface for key in keys if key.surface}

    def start_check(self, key: TaskKey) -> None:
        """Record that the task `key` has started, which includes its check if that is due."""
        if key in self._due:
            del self._due[key]
            self._running.add(key)
            if key.surface:
                self._next_surface_check_at = time.monotonic() + _SURFACE_CHECK_INTERVAL

    def finish_check(self, key: TaskKey, succeeded: bool) -> None:
        """Record that the task `key` has ended. Its check is due again unless it `succeeded`."""
        if key in self._running:
            self._running.remove(key)
            if succeeded:
                self._required.discard(key)
            else:
                self._due[key] = None
