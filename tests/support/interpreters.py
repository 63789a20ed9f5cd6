"""`python -m tests.support.interpreters 3.14` prints the path of conda-forge's Python 3.14."""

import sys

from sightline.demo.binaries import install_conda_packages


def install_python(version):
    """Install CPython `version` once, and return its interpreter."""
    # The ABI tag excludes the free-threaded build.
    abi_spec = f"python_abi {version}.* *_cp{version.replace('.', '')}"
    return install_conda_packages(f"python-{version}", f"python {version}.*", abi_spec) / "python"


if __name__ == "__main__":
    print(install_python(sys.argv[1]))
