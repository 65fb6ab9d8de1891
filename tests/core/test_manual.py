import re
from pathlib import Path

from support.doc_examples import extract_code_blocks

from topclass import limits

ROOT = Path(__file__).parents[2]


def test_library_and_readme_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for page in ("docs/library.md", "README.md"):
        exec("\n".join(extract_code_blocks(page, "python")), {})


def test_limits_page_lists_every_limit_with_its_value():
    documented = re.findall(r"\| ([\d,]+) \| `(\w+)` \|", (ROOT / "docs/limits.md").read_text())
    actual = {name: value for name, value in vars(limits).items() if name.startswith("MAX_")}
    assert {name: int(value.replace(",", "")) for value, name in documented} == actual


def test_links_between_pages_resolve():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
                assert anchor in slugs, f"{page.name} links to {path}#{anchor}"
