"""The address that identifies a database."""

import pytest

from sightline.postgres.database import Database


@pytest.mark.parametrize(
    "template", ["//{0}@h/{1}", "//{0}.{1}@h/app", "//{0}@h/app?options=e%3D{1}"]
)
def test_pooler_routes_are_different_addresses_and_roles_are_not(template):
    def get_address(role, route):
        return Database(f"postgresql:{template.format(role, route)}", timeout=30).address

    assert (
        get_address("worker", "prod")
        == get_address("reader", "prod")
        != get_address("worker", "staging")
    )
