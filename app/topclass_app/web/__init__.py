"""The relevance feedback page and its HTTP API."""

from topclass_app.web.server import serve

__all__ = ["serve"]
