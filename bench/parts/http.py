"""Compare the interfaces on the same queries, then each HTTP API under concurrent clients."""

import json
import os
import sys
import time
from contextlib import ExitStack
from operator import sub
from typing import NamedTuple

import psutil

from bench import interfaces, peer_application
from bench.load_generator import CLIENT_COUNT, run_concurrent_clients
from bench.servers import SERVERS
from bench.timing import (
    SUMMARY_COLUMNS,
    compute_percentile,
    get_machine_cpu_seconds,
    measure_call,
    measure_until_timeout,
    print_row,
    print_table_header,
    record_failure,
    summarize_sample,
    wait_until,
)

_LIBRARY, _HTTP = "Sightline, library", "Sightline, HTTP with default settings"
_CLI = "`sightline search`, start to exit"
_IDLE_WINDOW_SECONDS = 0.3
_STARTUP_TIMEOUT = 120


class Throughput(NamedTuple):
    searches_per_second: float
    cells: tuple  # for the remaining columns of the table


def measure_one_client(run, apis):
    query_count, seconds = run.options.queries, run.options.seconds
    systems = {_LIBRARY: interfaces.build_library_search(run.app)}
    systems |= {name: api.search for name, api in apis.items()}
    measure_until_timeout(systems, run.draw_searches(query_count // 10), run.rng, seconds)
    measure_until_timeout(
        {"MCP": apis[_HTTP].search_by_mcp}, run.draw_searches(query_count // 60), run.rng, seconds
    )
    queries = run.draw_searches(query_count // 2)
    samples = measure_until_timeout(systems, queries, run.rng, 2 * seconds)
    print_table_header(
        "One client, on the same queries", "Interface", *SUMMARY_COLUMNS, "p50 over the library's"
    )
    library_p50 = compute_percentile(samples["all", _LIBRARY], 50)

    def print_interface(name, sample):
        print_row(name, *summarize_sample(sample), compute_percentile(sample, 50) / library_p50)

    for name in systems:
        print_interface(name, samples["all", name])
    # These get new queries, since the server has cached the previous ones.
    for name, search, count in (
        ("Sightline, MCP over HTTP", apis[_HTTP].search_by_mcp, query_count // 2),
        (_CLI, interfaces.build_cli_search(run.config), query_count // 50),
    ):
        searches = run.draw_searches(count)[-max(1, count) :]
        samples = measure_until_timeout({name: search}, searches, run.rng, seconds)
        print_interface(name, samples["all", name])


def get_cpu_seconds(api):
    """Return the CPU seconds used by the whole machine and by the processes of `api`."""
    server = psutil.Process(api.pid)
    processes = (server, *server.children(recursive=True))
    return get_machine_cpu_seconds(), sum(sum(p.cpu_times()[:2]) for p in processes)


def measure_throughput(api, warm_up, searches, seconds):
    run_concurrent_clients(api, warm_up, seconds / 3)
    before = get_cpu_seconds(api)
    elapsed, (sample, errors) = measure_call(run_concurrent_clients, api, searches, seconds)
    cpu_milliseconds = (
        1000 * s / max(1, len(sample)) for s in map(sub, get_cpu_seconds(api), before)
    )
    if errors:
        print(f"First error: {errors[0]}", file=sys.stderr)
    cells = (len(errors), *summarize_sample(sample), *cpu_milliseconds)
    return Throughput(len(sample) / elapsed, cells)


def print_throughputs(throughputs, seconds):
    print_table_header(
        f"{CLIENT_COUNT} clients for {seconds:g} s, on the same cores",
        *("API", "Searches a second", "Sightline's over this", "Errors", *SUMMARY_COLUMNS),
        *("The machine's processor ms a search", "Of that, the API's"),
    )
    baseline = throughputs[_HTTP].searches_per_second
    for name, (rate, cells) in throughputs.items():
        print_row(name, round(rate), baseline / rate, *cells)
    for server in SERVERS:
        if rates := [rate for name, (rate, _) in throughputs.items() if server in name]:
            print(f"\nSightline's rate over the best with {server}: {baseline / max(rates):.2f}")


def run_peer_api(name, peer, process_count):
    variables = {
        peer_application.SERVER_VARIABLE: json.dumps([name, *peer.server.address]),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    command = [sys.executable, "-m", "bench.peer_application", str(process_count)]
    return interfaces.run_api_server(command, **variables)


def wait_for_startup(api):
    """Wait until the processes of `api` are idle, or the first to start gets every connection."""

    def is_idle():
        before = get_cpu_seconds(api)[1]
        time.sleep(_IDLE_WINDOW_SECONDS)
        return get_cpu_seconds(api)[1] - before < _IDLE_WINDOW_SECONDS / 10

    wait_until(is_idle, _STARTUP_TIMEOUT)


def measure_part(run):
    peers, seconds = run.load_peers(), run.options.seconds
    query_count = max(CLIENT_COUNT, 6 * run.options.queries)
    warm_up, searches = run.draw_searches(query_count // 3), run.draw_searches(query_count)
    throughputs = {}
    with ExitStack() as stack:
        apis = {
            f"An API over {name}": stack.enter_context(run_peer_api(name, peer, 1))
            for name, peer in peers.items()
        }
        if "peers" not in run.options.parts and (api := apis.get("An API over OpenSearch")):
            run_concurrent_clients(api, warm_up, 3 * seconds)  # for the JVM's JIT compiler
        # Stopped before the peers are measured, since it includes a worker.
        with interfaces.run_sightline_server(run.config) as api:
            wait_for_startup(api)
            with record_failure("one client"):
                measure_one_client(run, {_HTTP: api} | apis)
            throughputs[_HTTP] = measure_throughput(api, warm_up, searches, seconds)
        for name, api in apis.items():
            with record_failure(name):
                label = f"{name}, 1 process"
                throughputs[label] = measure_throughput(api, warm_up, searches, seconds)
    process_count = run.options.api_processes
    for name, peer in peers.items() if process_count > 1 else ():
        label = f"An API over {name}, {process_count} processes"
        with record_failure(label), run_peer_api(name, peer, process_count) as api:
            wait_for_startup(api)
            throughputs[label] = measure_throughput(api, warm_up, searches, seconds)
    print_throughputs(throughputs, seconds)
