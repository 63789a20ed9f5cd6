"""pyproject.toml declares every distribution that the package imports."""

import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from itertools import chain

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.paths import REPOSITORY_ROOT

IMPORT = re.compile(
    r"^ *(?:import (\w+)[\w.]*(?: as \w+)?$|from (\w+)[\w.]* import )", re.MULTILINE
)
# Their versions are chosen by Django, pydantic and FastAPI.
TRANSITIVE_MODULES = {"asgiref", "pydantic_core", "starlette"}


def test_every_imported_module_is_a_declared_dependency():
    project = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]
    extras = [value for name, value in project["optional-dependencies"].items() if name != "dev"]
    requirements = chain(project["dependencies"], *extras)
    declared = {canonicalize_name(Requirement(text).name) for text in requirements}
    provided = {
        module
        for module, distributions in packages_distributions().items()
        if declared.intersection(map(canonicalize_name, distributions))
    }
    imported = {
        "".join(groups)
        for path in (REPOSITORY_ROOT / "src/sightline").rglob("*.py")
        for groups in IMPORT.findall(path.read_text())
    }
    assert "tantivy" in imported
    assert imported - provided - sys.stdlib_module_names <= {"sightline", *TRANSITIVE_MODULES}
