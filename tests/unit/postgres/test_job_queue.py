"""The retry schedule of failed jobs."""

from sightline.postgres import job_queue


def test_backoff_is_exponential_and_bounded():
    assert [job_queue.compute_backoff(n) for n in (1, 2, 3, 10, 10**6)] == [0.1, 0.2, 0.4, 30, 30]
