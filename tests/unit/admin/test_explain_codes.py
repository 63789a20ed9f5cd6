"""The codes that `explain` reports."""

import re
from pathlib import Path

import sightline
from tests.support.paths import REPOSITORY_ROOT


def test_every_code_is_documented():
    source = "".join(
        p.read_text() for p in Path(sightline.__file__).parent.glob("admin/explain/*.py")
    )
    page = (REPOSITORY_ROOT / "docs/how-to/explain.md").read_text()
    documented = set(re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE))
    assert documented == {*re.findall(r'Reason\(\s*"(\w+)"', source), "index_unavailable"}
