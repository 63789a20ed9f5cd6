"""Authenticates requests from the environment: with a password, or by AWS Signature Version 4."""

import os
import re
from base64 import b64encode
from collections.abc import Callable
from functools import cached_property

from sightline.errors import BadConfig, IndexUnavailable, require_extra

USER_VARIABLE = "SIGHTLINE_OPENSEARCH_USER"
PASSWORD_VARIABLE = "SIGHTLINE_OPENSEARCH_PASSWORD"
REGION_VARIABLE = "SIGHTLINE_OPENSEARCH_AWS_REGION"
_CREDENTIALS_HINT = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, AWS_PROFILE, or a role."

# Returns the headers that authenticate a request, given its method, URL and body.
Authenticator = Callable[[str, str, bytes | None], dict[str, str]]


def create_authenticator() -> Authenticator | None:
    """Return the authenticator that the environment selects, or None if it selects none."""
    user, password, region = (
        os.environ.get(name, "") for name in (USER_VARIABLE, PASSWORD_VARIABLE, REGION_VARIABLE)
    )
    if bool(user) != bool(password):
        raise BadConfig(f"set both {USER_VARIABLE} and {PASSWORD_VARIABLE}, or neither.")
    if user and region:
        raise BadConfig(f"set {USER_VARIABLE} or {REGION_VARIABLE}, but not both.")
    if region:
        return _AwsSigner(region).sign_request
    if not user:
        return None
    # opensearch-py would encode these as Latin-1, but the security plugin decodes UTF-8.
    token = b64encode(f"{user}:{password}".encode()).decode()
    return lambda method, url, body: {"Authorization": f"Basic {token}"}


class _AwsSigner:
    """Signs requests to a domain in `region`, with the credentials of botocore's default chain."""

    def __init__(self, region: str) -> None:
        if not re.fullmatch("[a-z]+(-[a-z]+)+-[0-9]+", region):
            raise BadConfig(f"{REGION_VARIABLE} must be a region's code, such as eu-west-1.")
        with require_extra("opensearch-aws"):
            from botocore.session import Session
        self._region = region
        self._session = Session()

    def sign_request(self, method: str, url: str, body: bytes | None) -> dict[str, str]:
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            return self._signer(method, url, body)
        except (BotoCoreError, ClientError) as error:
            # The error's text can include the output of a credential process.
            message = f"cannot load AWS credentials ({type(error).__name__})."
            raise IndexUnavailable(message, _CREDENTIALS_HINT) from None

    @cached_property
    def _signer(self) -> Authenticator:
        """Created on first use, since finding a role's credentials sends a request."""
        from opensearchpy import Urllib3AWSV4SignerAuth

        if (credentials := self._session.get_credentials()) is None:
            message = f"{REGION_VARIABLE} is set, but there are no AWS credentials."
            raise IndexUnavailable(message, _CREDENTIALS_HINT)
        return Urllib3AWSV4SignerAuth(credentials, self._region, "es")
