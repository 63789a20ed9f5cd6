"""The body of a request for several searches."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.datastructures import QueryParams
from starlette.requests import Request

from sightline.errors import BadRequest
from sightline.web.bodies import read_body

MAX_SEARCHES = 20
MAX_BODY_BYTES = 256 * 1024


class MultiSearch(BaseModel):
    """Several searches, each as the query string that `GET /api/v1/search` takes."""

    model_config = ConfigDict(extra="forbid")

    searches: Annotated[list[str], Field(min_length=1, max_length=MAX_SEARCHES)]


async def read_searches(request: Request) -> list[QueryParams]:
    """Return the parameters of each search in the body of `request`, or raise `BadRequest`."""
    if len(body := await read_body(request, MAX_BODY_BYTES)) > MAX_BODY_BYTES:
        raise BadRequest(f"the body is larger than {MAX_BODY_BYTES} bytes.")
    try:
        return list(map(QueryParams, MultiSearch.model_validate_json(body).searches))
    except ValidationError as error:
        cause = error.errors()[0]
        location = ".".join(map(str, cause["loc"])) or "the body"
        hint = 'Send {"searches": ["q=mount&total=true"]}.'
        raise BadRequest(f"{location}: {cause['msg']}.", hint) from None
