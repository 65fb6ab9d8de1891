import re
from pathlib import Path

from topclass.search import parameters


def test_search_reads_every_parameter():
    source = "".join(path.read_text() for path in Path(parameters.__file__).parent.rglob("*.py"))
    assert set(re.findall(r"PARAMETERS\.(\w+)", source)) == set(parameters.SearchParameters._fields)


def test_documented_parameters_match_defaults():
    page = (Path(__file__).parents[3] / "docs/search.md").read_text()
    documented = {name: float(value) for name, value in re.findall(r"^\| `(\w+)` \| ([\d.]+) \|", page, re.M)}
    assert documented == parameters.PARAMETERS._asdict()
