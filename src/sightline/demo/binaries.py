"""Locates the Postgres binaries: the system's if it has them, otherwise conda-forge's."""

import asyncio
import fcntl
import logging
import os
import pwd
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

from sightline.errors import BadConfig, DatabaseUnavailable

POSTGRES_BIN_VARIABLE = "SIGHTLINE_POSTGRES_BIN"
_MIN_VERSION = 14
_BINARY_DIRECTORY_PATTERNS = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql*/bin",
)
_CONDA_SPEC = "postgresql 18.*"

log = logging.getLogger("sightline")


def get_unprivileged_options() -> dict[str, Any]:
    """Return `subprocess.run` options that drop root, as which Postgres refuses to run."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def find_postgres_binaries() -> Path:
    """Return the directory of `postgres` and `initdb`, installing them if none is found."""
    if override := os.environ.get(POSTGRES_BIN_VARIABLE):
        if override == "conda-forge":
            return _install_conda_postgres()
        if not _has_supported_server(Path(override)):
            raise BadConfig(
                f"{POSTGRES_BIN_VARIABLE} is {override!r}, "
                f"which has no Postgres server of version {_MIN_VERSION} or later."
            )
        return Path(override).resolve()
    on_path = [Path(initdb).resolve().parent for initdb in [shutil.which("initdb")] if initdb]
    packaged = sorted(
        (
            directory
            for pattern in _BINARY_DIRECTORY_PATTERNS
            for directory in Path("/").glob(pattern)
        ),
        reverse=True,
    )
    return (
        next(filter(_has_supported_server, on_path + packaged), None) or _install_conda_postgres()
    )


def _has_supported_server(directory: Path) -> bool:
    """Run `postgres --version` as the unprivileged user, who cannot read root's home."""
    try:
        process = subprocess.run(
            [directory / "postgres", "--version"],
            capture_output=True,
            text=True,
            **get_unprivileged_options(),
        )
    except OSError:
        return False
    version = re.search(r"\d+", process.stdout)
    return version is not None and int(version[0]) >= _MIN_VERSION


def _install_conda_postgres() -> Path:
    """Install Postgres from conda-forge, converting any failure to a `SightlineError`."""
    try:
        return install_conda_packages("postgres", _CONDA_SPEC)
    except ImportError:
        hint = 'Install Postgres, or run `pip install "sightline-search[demo]"` to fetch it.'
        raise BadConfig("this machine has no Postgres server.", hint) from None
    except Exception as error:
        message = f"could not fetch Postgres from conda-forge: {error}."
        raise DatabaseUnavailable(
            message, f"Install it, or set {POSTGRES_BIN_VARIABLE}."
        ) from error


def install_postgres_with_pgvector() -> Path:
    """Install both from conda-forge, since an extension must match the server's build."""
    return install_conda_packages("postgres-pgvector", _CONDA_SPEC, "pgvector 0.8.*")


def install_conda_packages(name: str, *specs: str) -> Path:
    """Install the conda-forge `specs` once, in the cache directory `name`, and return its bin/."""
    import platformdirs
    import rattler

    get_cache_path = (
        platformdirs.site_cache_path if get_unprivileged_options() else platformdirs.user_cache_path
    )
    prefix = get_cache_path("sightline") / name
    completion_marker = prefix / "complete"

    async def install() -> None:
        virtual_packages = rattler.VirtualPackage.detect()
        records = await rattler.solve(
            ["conda-forge"], list(specs), virtual_packages=virtual_packages
        )
        await rattler.install(records, prefix, show_progress=False)

    if not completion_marker.exists():
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with (prefix.parent / f"{name}.lock").open("a") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)  # Another process may be installing them.
            if not completion_marker.exists():
                log.info("Fetching %s from conda-forge into %s, once.", name.title(), prefix)
                asyncio.run(install())
                completion_marker.touch()
    return prefix / "bin"
