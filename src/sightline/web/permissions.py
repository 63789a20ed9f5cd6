"""Admin permissions, which the `sightline` claim of a token lists."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from sightline.errors import Forbidden
from sightline.synonyms.store import to_tenant_key

if TYPE_CHECKING:
    from starlette.requests import Request

_PERMISSIONS_CLAIM = "sightline"
_ADMIN_PERMISSION = "admin"
_CLAIMS_SCOPE_KEY = "sightline.claims"


def build_claims(admin: bool, tenant: str | None) -> dict[str, Any]:
    """Return claims that grant the admin permission if `admin`, and the dictionary of `tenant`."""
    permissions = [_ADMIN_PERMISSION] if admin else []
    if tenant is not None:
        permissions.append(_format_dictionary_permission(tenant))
    return {_PERMISSIONS_CLAIM: permissions} if permissions else {}


def set_claims(request: "Request", claims: dict[str, Any]) -> None:
    """Store the verified `claims` in the ASGI scope of `request`."""
    request.scope[_CLAIMS_SCOPE_KEY] = claims


def get_claims(request: "Request") -> dict[str, Any]:
    """Return the claims that `set_claims` stored."""
    claims: dict[str, Any] = request.scope[_CLAIMS_SCOPE_KEY]
    return claims


def require_admin(claims: Mapping[str, Any]) -> None:
    """Raise `Forbidden` unless `claims` has the admin permission."""
    if not _has_permission(claims, _ADMIN_PERMISSION):
        hint = f'It has "{_PERMISSIONS_CLAIM}": ["{_ADMIN_PERMISSION}"].'
        raise Forbidden("this needs an admin's token.", hint)


def require_dictionary_permission(claims: Mapping[str, Any], tenant: str | None) -> None:
    """Raise `Forbidden` unless `claims` may manage `tenant`'s dictionary (None: platform)."""
    if _has_permission(claims, _ADMIN_PERMISSION):
        return
    if not (tenant and _has_permission(claims, _format_dictionary_permission(tenant))):
        raise Forbidden(
            "this token may not manage that dictionary.",
            f'It needs "{_PERMISSIONS_CLAIM}": ["{_ADMIN_PERMISSION}"], '
            'or ["synonyms:ID"] together with ?tenant=ID.',
        )


def _format_dictionary_permission(tenant: str) -> str:
    return f"synonyms:{to_tenant_key(tenant)}"


def _has_permission(claims: Mapping[str, Any], permission: str) -> bool:
    # `in` would match a substring of a str, or a key of a dict.
    permissions = claims.get(_PERMISSIONS_CLAIM)
    return isinstance(permissions, list) and permission in permissions
