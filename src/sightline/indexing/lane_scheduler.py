"""Orders one surface's lanes by priority, with aging so that a busy lane starves no lower one."""

import time
from typing import get_args

from sightline.postgres.job_queue import Lane

_LANES: tuple[Lane, ...] = get_args(Lane)
_MIN_WAIT_SECONDS = 0.1


class LaneScheduler:
    """Skips a lane for as long as its own last job took, so it gets at most half of the time."""

    def __init__(self) -> None:
        self._skipped_since: dict[Lane, float] = {}
        self._max_wait_seconds = dict.fromkeys(_LANES, _MIN_WAIT_SECONDS)

    def select_lane(self) -> Lane:
        """Return the first lane in which to look for the next job."""
        now = time.monotonic()
        for lane, since in self._skipped_since.items():
            if now - since > self._max_wait_seconds[lane]:
                del self._skipped_since[lane]
                return lane
        return _LANES[0]

    def record_job(self, lane: Lane, duration: float) -> None:
        """Record that a job of `lane` took `duration` seconds, while the lower lanes waited."""
        self._max_wait_seconds[lane] = max(_MIN_WAIT_SECONDS, duration)
        self._skipped_since.pop(lane, None)
        for lower_lane in _LANES[_LANES.index(lane) + 1 :]:
            self._skipped_since.setdefault(lower_lane, time.monotonic())
