"""A topclass collection on Kafka: the client, the worker and a local broker. Names load on first use."""

import lazy_loader

# The public names are listed in __init__.pyi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
