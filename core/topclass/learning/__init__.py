"""Trains classifiers from few examples. scikit-learn and Numba are imported only on first use.

`training` collects the examples, `model_selection` chooses the hyperparameters by cross-validation, and
`svm`, `adatron` and `hyperplanes` each solve one `Problem`. `estimators` wraps them for scikit-learn.
"""

import lazy_loader

# The public names are listed in __init__.pyi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
