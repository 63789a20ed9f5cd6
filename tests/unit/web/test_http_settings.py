"""The [http] settings: allowed origins and trusted proxies."""

import random
from ipaddress import IPv4Address

import pytest
from fastapi import Request

from sightline import Http
from sightline.errors import BadConfig
from sightline.web.auth import get_client_address

ALLOWED_ORIGIN = "https://app.example.com"


def test_origins_are_normalized():
    origins = ["HTTPS://App.Example.com:443/", "http://[::1]:80", "http://localhost:443"]
    assert Http(origins=origins).origins == (ALLOWED_ORIGIN, "http://[::1]", "http://localhost:443")


@pytest.mark.parametrize(
    "setting",
    [
        *({"origins": [o]} for o in ("*", "null", "https://*.a.com", "a.com", "https://a.com/b")),
        {"origins": ["https://user:password@a.com"]},
        {"origins": ALLOWED_ORIGIN},
        *({"trusted_proxies": [p]} for p in ("*", "0.0.0.0/0", "10.0.0.1/8", "proxy", 1)),
    ],
    ids=str,
)
def test_unsafe_http_setting_is_rejected(setting):
    with pytest.raises(BadConfig, match=f"http.{next(iter(setting))}") as raised:
        Http(**setting)
    assert "password" not in str(raised.value)


def resolve_address(peer, *forwarded):
    headers = [(b"x-forwarded-for", line.encode()) for line in forwarded]
    request = Request({"type": "http", "client": peer and (peer, 1), "headers": headers})
    return get_client_address(request, Http(trusted_proxies=["10.0.0.0/8", "::1"]).trusted_proxies)


def test_client_address_follows_trusted_proxies():
    for expected, *arguments in [
        ("192.0.2.1", "192.0.2.1", "198.51.100.1"),
        ("192.0.2.1", "::ffff:192.0.2.1"),
        ("192.0.2.1", "::ffff:10.0.0.1", "198.51.100.1", "192.0.2.1:5678, 10.0.0.2"),
        ("2001:db8::/64", "2001:db8::1:2:3:4"),
        ("2001:db8:0:1::/64", "::1", "[2001:db8:0:1::9]:443"),
        ("10.0.0.1", "10.0.0.1"),
        ("10.0.0.1", "10.0.0.1", "198.51.100.1, unknown"),
        ("unknown", None, "198.51.100.1"),
    ]:
        assert resolve_address(*arguments) == expected


def test_forwarded_header_from_a_client_does_not_change_its_address():
    rng = random.Random(3)
    for _ in range(500):
        client = str(IPv4Address("192.0.2.0") + rng.randrange(256))
        header = "".join(rng.choices(["10.0.0.7", "::1", "198.51.100.1", ",", " ", "[", "]:"], k=6))
        assert (
            resolve_address(client, header)
            == resolve_address("10.0.0.1", f"{header}, {client}")
            == client
        )
