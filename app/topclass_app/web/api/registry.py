"""Lists the resource modules whose endpoints the server routes and documents."""

from importlib import import_module

from topclass_app.web.routing import Endpoint

RESOURCE_MODULES = (
    "status",
    "search",
    "concepts",
    "concept_results",
    "training",
    "exports",
    "rows",
    "housekeeping",
    "id_lists",
    "images",
    "models",
)


def collect_endpoints() -> list[Endpoint]:
    """Return the endpoints of all `RESOURCE_MODULES`, in order of definition."""
    return [
        member
        for name in RESOURCE_MODULES
        for member in vars(import_module(f"topclass_app.web.api.{name}")).values()
        if isinstance(member, Endpoint)
    ]
