import pytest
from support.doc_examples import extract_code_blocks


@pytest.mark.parametrize("page", ["files.md", "images.md"])
def test_doc_examples_run_without_error(page, tmp_path, monkeypatch):
    examples = extract_code_blocks(f"docs/{page}", "python")
    monkeypatch.chdir(tmp_path)
    for example in examples:
        exec(example, {})
