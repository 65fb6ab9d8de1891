import pytest

from topclass.search.guided import strategy
from topclass.search.parameters import PARAMETERS


@pytest.fixture(params=["small", "large"])
def either_precision(request, monkeypatch):
    """Run a test as it is, and again with the int8 model and sampled gradients of a large search."""
    if request.param == "large":
        parameters = PARAMETERS._replace(max_full_gradient_products=0, min_int8_products=0)
        monkeypatch.setattr(strategy, "PARAMETERS", parameters)
