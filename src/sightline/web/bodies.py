"""Reads a request's body, up to a limit."""

from starlette.requests import ClientDisconnect, Request

from sightline.errors import BadRequest


async def read_body(request: Request, max_bytes: int) -> bytes:
    """Return the body, truncated once it exceeds `max_bytes`, which the caller then reports."""
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > max_bytes:
                break
    except ClientDisconnect:
        raise BadRequest("the client disconnected before the end of the request body.") from None
    return bytes(body)
