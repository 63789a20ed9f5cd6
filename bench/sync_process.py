"""Run `sightline sync`, and sample the memory and CPU time of its processes from /proc."""

import re
import subprocess
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from bench.interfaces import COMMAND
from bench.timing import get_machine_cpu_seconds

_SAMPLE_INTERVAL = 0.2


class SyncProfile(NamedTuple):
    seconds: float
    memory: int  # the peak sum over its processes, in megabytes
    anonymous_memory: int  # without mapped files, which the kernel can drop
    cpu_seconds_by_thread: Counter  # by thread name, as of each thread's last sample
    machine_cpu_seconds: float


def run_sync(config):
    """Run `sightline sync` on the file `config`, and return its `SyncProfile`."""
    memory = anonymous_memory = 0
    threads = {}
    started, machine_cpu_started = time.perf_counter(), get_machine_cpu_seconds()
    with psutil.Popen([COMMAND, "sync", "--config", config], stdout=subprocess.DEVNULL) as root:
        while root.poll() is None:
            usages = []
            with suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
                for process in (root, *root.children(recursive=True)):
                    usages.append(process.memory_info())
                    threads |= _sample_threads(process, is_child=process is not root)
            memory = max(memory, sum(usage.rss for usage in usages))
            anonymous_memory = max(anonymous_memory, sum(u.rss - u.shared for u in usages))
            with suppress(psutil.TimeoutExpired):
                root.wait(_SAMPLE_INTERVAL)
    seconds = time.perf_counter() - started
    if root.returncode:
        raise SystemExit(f"sightline sync exited with status {root.returncode}")
    cpu_seconds_by_thread = Counter()
    for name, cpu_seconds in threads.values():
        cpu_seconds_by_thread[name] += cpu_seconds
    return SyncProfile(
        seconds,
        memory // 2**20,
        anonymous_memory // 2**20,
        cpu_seconds_by_thread,
        get_machine_cpu_seconds() - machine_cpu_started,
    )


def _sample_threads(process, is_child):
    """Return the name and the CPU seconds of each thread of `process`, by thread id."""
    samples = {}
    for thread in process.threads():
        name = Path(f"/proc/{process.pid}/task/{thread.id}/comm").read_text()
        name = re.sub(r"[-_\d\s]+$", "", name)
        label = f"`{name}`, in child processes" if is_child else f"`{name}`"
        samples[thread.id] = label, thread.user_time + thread.system_time
    return samples
