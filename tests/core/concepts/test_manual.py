"""Runs the example in docs/concepts.md."""

from support.doc_examples import extract_code_blocks


def test_manual_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(extract_code_blocks("docs/concepts.md", "python")), {})
