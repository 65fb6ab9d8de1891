"""The HTTP API, with one module for each resource.

To add a group of routes, write a module of functions decorated with `define_endpoint`, and add its name to
`registry.RESOURCE_MODULES`. Resource modules do not import each other. A schema that only one of them uses
lives in it; shared schemas live in `topclass_app.web.schemas`.
"""
