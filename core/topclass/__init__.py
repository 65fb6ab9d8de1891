"""Find the k images that a classifier scores highest, from one index that serves every SVM kernel.

Public names are imported on first access, so importing the package loads neither Numba nor RocksDB.
"""

import lazy_loader

# The public names are listed in __init__.pyi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
