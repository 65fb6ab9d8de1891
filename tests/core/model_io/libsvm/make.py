"""Writes the files beside it with LIBSVM itself (the package libsvm-official), from synthetic data."""

import json
from pathlib import Path

import numpy as np
from libsvm.svmutil import svm_load_model, svm_predict, svm_save_model, svm_train

HERE = Path(__file__).parent
CASES = {
    "rbf": ("-t 2 -g 0.3 -b 1", [1, -1]),
    "lesser-label-first": ("-t 2 -g 0.3", [0, 1]),
    "polynomial": ("-s 1 -t 1 -g 0.5 -r 1 -d 2", [7, 3]),
    "sigmoid": ("-t 3 -g 0.1 -r -0.5", [1, -1]),
    "linear": ("-t 0", [1, -1]),
    "one-class": ("-s 2 -g 0.3", [1]),
    "regression": ("-s 3 -g 0.3", [1, 2, 3]),
    "three-classes": ("-g 0.3", [5, 2, 9]),
}

rng = np.random.default_rng(0)
rows = (rng.normal(size=(18, 5)) * (rng.random((18, 5)) < 0.7) * [1, 1, 1, 1, 0]).round(2)
probes = rng.normal(size=(4, 5)).round(2).tolist()
values = {}
for name, (options, labels) in CASES.items():
    path = str(HERE / f"{name}.model")
    sparse = [{feature: value for feature, value in enumerate(row, 1) if value} for row in rows]
    svm_save_model(path, svm_train(np.resize(labels, len(rows)).tolist(), sparse, f"{options} -q"))
    values[name] = svm_predict([], probes, svm_load_model(path), "-q")[2]
(HERE / "expected.json").write_text(json.dumps({"probes": probes, "decision_values": values}) + "\n")
