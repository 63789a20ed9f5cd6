"""Small OpenSearch nodes on loopback, from conda-forge."""

import os
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx

from sightline.demo.binaries import get_unprivileged_options, install_conda_packages
from sightline.demo.postgres import find_free_port

_MODULES = ("analysis-common", "lang-painless", "transport-netty4")
# A test server is short-lived, so these options favor startup time over peak throughput.
_JAVA_OPTIONS = (
    "-Xms512m -Xmx512m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-AlwaysPreTouch "
    "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
)
_START_TIMEOUT = 300


class OpenSearchNode:
    """One node on loopback, with its configuration and data in `directory`."""

    def __init__(self, directory, settings):
        self._prefix = install_conda_packages("opensearch", "opensearch 3.5.*").parent
        self._directory = directory
        self._process = None
        port = find_free_port()
        self.url = f"http://127.0.0.1:{port}"
        # The distribution is read-only to the node's user, and has no plugins directory.
        distribution = self._prefix / "libexec/opensearch"
        for name in ("config", *(f"modules/{module}" for module in _MODULES)):
            shutil.copytree(distribution / name, directory / name)
        for name in ("bin", "lib", "agent"):
            (directory / name).symlink_to(distribution / name)
        for name in ("plugins", "logs", "tmp"):
            (directory / name).mkdir()
        (directory / "config/jvm.options").write_text(
            f"-javaagent:agent/opensearch-agent.jar\n-Djava.io.tmpdir={directory}/tmp\n"
        )
        settings = settings | {
            "network.host": "127.0.0.1",
            "http.port": port,
            "path.repo": directory.parent / "snapshots",
            "cluster.routing.allocation.disk.threshold_enabled": "false",
        }
        lines = (f"{name}: {value}\n" for name, value in settings.items())
        (directory / "config/opensearch.yml").write_text("".join(lines))
        if user := get_unprivileged_options():
            for path in (directory.parent, directory, *directory.rglob("*")):
                os.chown(path, user["user"], user["group"], follow_symlinks=False)

    def start(self):
        variables = {
            "PATH": os.environ["PATH"],
            "OPENSEARCH_HOME": self._directory,
            "OPENSEARCH_TMPDIR": self._directory / "tmp",
            "OPENSEARCH_JAVA_HOME": self._prefix / "lib/jvm",
            "OPENSEARCH_JAVA_OPTS": _JAVA_OPTIONS,
        }
        with (self._directory / "output").open("w") as output:
            self._process = subprocess.Popen(
                [self._directory / "bin/opensearch"],
                cwd=self._directory,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                **get_unprivileged_options(),
            )

    def wait(self, node_count):
        """Wait until the cluster has `node_count` nodes and every primary shard is assigned."""
        deadline = time.monotonic() + _START_TIMEOUT
        health = f"{self.url}/_cluster/health?wait_for_nodes={node_count}&wait_for_status=yellow"
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if httpx.get(health).is_success:
                    return
            time.sleep(0.5)
        raise RuntimeError(f"OpenSearch did not start: {(self._directory / 'output').read_text()}")

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()


@contextmanager
def run_cluster(size, parent_directory=None):
    """Yield `size` running nodes. Any but the first, the cluster manager, may be killed."""
    # The server's user may have no access to root's TMPDIR.
    parent_directory = parent_directory or ("/tmp" if get_unprivileged_options() else None)
    temporary_directory = tempfile.TemporaryDirectory(
        prefix="sightline-opensearch-", dir=parent_directory
    )
    with temporary_directory, ExitStack() as stack:
        ports = [find_free_port() for _ in range(size)]
        nodes = []
        for n, port in enumerate(ports):
            settings = {
                "node.name": f"node{n}",
                "node.roles": "[data]" if n else "[data, cluster_manager]",
                "transport.port": port,
                "discovery.seed_hosts": f"127.0.0.1:{ports[0]}",
                "cluster.initial_cluster_manager_nodes": "node0",
            }
            nodes.append(
                node := OpenSearchNode(Path(temporary_directory.name, f"node{n}"), settings)
            )
            stack.callback(node.kill)
            node.start()
        for node in nodes:
            node.wait(size)
        yield nodes


@contextmanager
def run_server(parent_directory=None):
    with run_cluster(1, parent_directory) as [node]:
        yield {"opensearch": {"url": node.url}}
