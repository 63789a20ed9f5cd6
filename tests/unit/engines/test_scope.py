"""The scope that every engine query must have."""

import pytest

from sightline.engines.protocols import Scope


def test_empty_scope_is_rejected():
    with pytest.raises(ValueError, match="no scopes"):
        Scope(([], []))
