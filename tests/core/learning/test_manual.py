"""Runs the examples in the docs, and both experiments on small substitute data sets."""

import re
import runpy
import shlex
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits
from support.doc_examples import extract_code_blocks

from topclass.model_io.loader import parse_model
from topclass.models.kernels import KERNELS

ROOT = Path(__file__).parents[3]
DIGITS = load_digits()


@pytest.fixture(autouse=True)
def _use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("page", "output_file"), [("learning.md", "evaluation.png"), ("models.md", "virginica.json")]
)
def test_doc_examples_run_and_write_output_file(page, output_file):
    exec("\n".join(extract_code_blocks(f"docs/{page}", "python")), {})
    assert Path(output_file).exists()


def test_json_model_example_matches_formula_and_docs_list_every_kernel():
    model = parse_model(extract_code_blocks("docs/models.md", "json")[0].encode(), "example")
    assert model.decision_function([1, 0]) == pytest.approx(1.5 - 1.5 * np.exp(-1) - 0.1)
    assert all(f"| `{name}` |" in (ROOT / "docs/models.md").read_text() for name in KERNELS)


@pytest.fixture
def run_experiment(monkeypatch, capsys):
    def run_command(name, *extra_arguments):
        (command,) = (block for block in extract_code_blocks("docs/papers.md", "sh") if name in block)
        module, *arguments = shlex.split(command.partition(" -m ")[2])
        monkeypatch.syspath_prepend(ROOT)
        monkeypatch.setattr(sys, "argv", [module, *arguments, *extra_arguments])
        runpy.run_module(module, run_name="__main__")
        return capsys.readouterr().out

    return run_command


def test_amato_experiment_writes_three_figures(run_experiment):
    base = DIGITS.data[300:]
    train = DIGITS.data[:300]
    labels = {"base_labels": DIGITS.target[300:], "train_labels": DIGITS.target[:300]}
    np.savez("regions-1m-96.npz", base=base, train=train, **labels)
    table = run_experiment("amato", "--classes", "1")
    assert "| exact | 1.00 | 0.0 |" in table
    assert sorted(Path("docs/images").iterdir()) == [
        Path(f"docs/images/papers-figure-{n}.png") for n in (1, 2, 3)
    ]


def test_kosinov_experiment_prints_results_table(run_experiment):
    for digit in (0, 1):
        Path(f"set/{digit}").mkdir(parents=True)
        for number, pixels in enumerate(DIGITS.images[DIGITS.target == digit][:75]):
            Image.fromarray((pixels * 15).astype(np.uint8)).save(f"set/{digit}/{number}.png")
    with tarfile.open("eth80.tar.gz", "w:gz") as archive:
        archive.add("set")
    table = run_experiment("kosinov", "--splits", "2")
    means = dict(re.findall(r"^\| (.*?) \|.* ([\d.]+) \|$", table, re.MULTILINE))
    assert float(means["SVM accuracy, %"]) > 93
    assert float(means["Margin ratio, MH / SVM"]) > 1
