"""Exceptions that end a worker's task early. The task's work stays in the queue."""


class TaskInterrupted(Exception):
    """The task cannot continue, although nothing has failed."""


class WorkerStopped(TaskInterrupted):
    """The worker was asked to stop."""


class LeaseLost(TaskInterrupted):
    """The worker has expired or lost the lease, or Postgres has restarted since its renewal."""


class IndexStateChanged(TaskInterrupted):
    """What the task has read of its surface's index versions or jobs is out of date."""
