import subprocess
import sys
from pathlib import Path

WORKLOAD_SCRIPT = """
import sys, tempfile
import numpy as np, topclass, topclass.warmup
from numba.core.dispatcher import Dispatcher
from support.samples import make_clusters, train_svm
from topclass import Kernel

def get_signatures():
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("topclass")]
    values = [value for module in modules for value in vars(module).values()]
    functions = [value for value in values if isinstance(value, Dispatcher)]
    return {f"{function.__name__}{signature}" for function in functions for signature in function.signatures}

topclass.warmup.warm_up()
warm_signatures = get_signatures()
rows = make_clusters(30_000, 300)
kernels = [Kernel("rbf"), Kernel("rbf", 3), Kernel("rbf", 20), Kernel("laplacian", 0.1), Kernel("polynomial")]
with tempfile.TemporaryDirectory() as directory:
    with topclass.open(directory) as index:
        index.add(range(len(rows)), rows, [{"odd": row % 2} for row in range(len(rows))])
        index.add(["one"], rows[:1].astype(float))
        index.delete(range(11_000))
    with topclass.open(directory) as index:
        for kernel in kernels:
            for options in ({}, {"where": {"odd": 1}}, {"order": "uncertain"}, {"k": 1}, {"after": (0, "a")}):
                index.top_k(train_svm(rows, kernel), include=True, **options)
        index.top_k(train_svm(rows), strategy="neighbours", s=5)
        index.top_k(train_svm(rows), 500)
        index.nearest(rows[0])
        index.sample(10)
        index.page()
        index.get(["one"])
print(*sorted(get_signatures() - warm_signatures), sep="\\n", end="")
"""


def test_requests_after_warm_up_compile_nothing():
    late_signatures = subprocess.check_output(
        [sys.executable, "-c", WORKLOAD_SCRIPT], cwd=Path(__file__).parents[1], text=True
    )
    assert late_signatures == ""
