"""An OAuth authorization server on loopback, whose endpoints are those of the MCP SDK."""

import secrets
import time
from contextlib import contextmanager

import jwt
from cryptography.hazmat.primitives.asymmetric import ec
from mcp.server.auth.provider import AuthorizationCode, construct_redirect_uri
from mcp.server.auth.routes import create_auth_routes
from mcp.server.auth.settings import ClientRegistrationOptions
from mcp.shared.auth import OAuthToken
from pydantic import AnyHttpUrl
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from tests.support.web import serve_asgi


class Provider:
    """Registers any client, and approves each authorization as `user`."""

    def __init__(self, issuer):
        self.issuer = issuer
        self.user = None
        self.granted_codes = []
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._clients = {}
        self._codes = {}

    def sign_token(self, user, audience):
        claims = {"iss": self.issuer, "sub": user, "aud": audience, "exp": int(time.time()) + 600}
        return jwt.encode(claims, jwt.Key.load(self._key, "ES256"), headers={"kid": "1"})

    def get_key_set(self, _request):
        key = jwt.algorithms.ECAlgorithm.to_jwk(self._key.public_key(), as_dict=True)
        return JSONResponse({"keys": [key | {"kid": "1", "use": "sig", "alg": "ES256"}]})

    async def get_client(self, client_id):
        return self._clients.get(client_id)

    async def register_client(self, client_info):
        self._clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        code = secrets.token_hex()
        self._codes[code] = AuthorizationCode(
            **params.model_dump(exclude={"state", "scopes"}),
            code=code,
            scopes=params.scopes or [],
            expires_at=time.time() + 600,
            client_id=client.client_id,
            subject=self.user,
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self._codes.pop(authorization_code, None)

    async def exchange_authorization_code(self, client, authorization_code):
        self.granted_codes.append(authorization_code)
        token = self.sign_token(authorization_code.subject, authorization_code.resource)
        return OAuthToken(access_token=token, expires_in=600)


@contextmanager
def run_authorization_server():
    """Yield the `Provider` of a running server, whose keys are at `jwks` under its issuer."""
    server = Starlette()
    with serve_asgi(server) as url:
        provider = Provider(str(AnyHttpUrl(url)))
        options = ClientRegistrationOptions(enabled=True, default_scopes=["search"])
        server.routes.extend(create_auth_routes(provider, AnyHttpUrl(url), None, options))
        server.routes.append(Route("/jwks", provider.get_key_set))
        yield provider
