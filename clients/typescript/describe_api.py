"""Prints the OpenAPI description of the search routes, without any application's own names."""

import json

from sightline import IndexDeclaration, Sightline, create_api

_ROUTES = ("search", "multi-search", "suggest", "resources/{type}/{id}")
_FILTER = "placeholder"

# The description omits the parameters of facets and predicates unless a surface has some.
surface = IndexDeclaration(
    "placeholder",
    enabled=True,
    notes="Never installed.",
    table="placeholder",
    text=["body"],
    filters={_FILTER: "kind"},
    facets=[_FILTER],
    predicates={"placeholder": "true"},
    access={"signed_in": True},
)
description = create_api(Sightline("postgresql://", [surface]), identify=lambda _: None).openapi()
paths = {path: description["paths"][path] for path in (f"/api/v1/{route}" for route in _ROUTES)}
for operation in (operation for item in paths.values() for operation in item.values()):
    parameters = operation.get("parameters", [])
    parameters[:] = [item for item in parameters if not item["name"].startswith(_FILTER)]
    for item in parameters:
        if item["name"] in ("types", "sort", "facets", "is"):
            item["schema"].get("items", item["schema"]).pop("enum")
schemas = description["components"]["schemas"]
used_names, text = set(), json.dumps(paths)
while new_names := {name for name in schemas if f'/schemas/{name}"' in text} - used_names:
    used_names |= new_names
    text = json.dumps([schemas[name] for name in new_names])
components = {"schemas": {name: schemas[name] for name in sorted(used_names)}}
print(json.dumps(description | {"paths": paths, "components": components}))
