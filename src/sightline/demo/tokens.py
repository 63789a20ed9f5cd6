"""The demo's tokens, which no other server accepts."""

import os
import secrets
from typing import Any

from sightline.config.settings import Auth
from sightline.errors import BadToken
from sightline.web.tokens import SECRET_VARIABLE, Tokens

TOKEN_MINUTES = 12 * 60


class DemoTokens(Tokens):
    """Accepts the environment's secret, but never signs with it: production may share it."""

    def __init__(self) -> None:
        super().__init__(Auth(), secrets.token_hex(32))
        self._environment_tokens = Tokens(Auth()) if os.environ.get(SECRET_VARIABLE) else None

    def verify(self, authorization: str | None) -> dict[str, Any]:
        try:
            return super().verify(authorization)
        except BadToken:
            if self._environment_tokens is None:
                raise
            return self._environment_tokens.verify(authorization)
