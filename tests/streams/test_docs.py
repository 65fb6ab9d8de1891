import re
import shlex
from pathlib import Path

from support.doc_examples import extract_code_blocks

from topclass_app.cli import main
from topclass_streams.kafka.security import ENVIRONMENT_VARIABLES
from topclass_streams.worker.metrics import Metrics

DOCS = Path(__file__).parents[2] / "docs"


def test_messages_page_examples_run(start_collection):
    address, name = start_collection().removeprefix("kafka://").split("/")
    examples = extract_code_blocks("docs/messages.md", "python")
    assert len(examples) == 2
    for example in examples:
        exec(re.sub(r'(?<=["/])photos', name, example.replace("localhost:9092", address)), {})


def test_operating_page_has_valid_commands_and_lists_all_metrics_and_variables():
    lines = [line for block in extract_code_blocks("docs/operating.md", "sh") for line in block.splitlines()]
    for _, name, *arguments in (shlex.split(line, comments=True) for line in lines):
        assert main.get_command(None, name).make_context(name, arguments).params
    metrics = [family.name for family in Metrics().registry.collect() if family.name.startswith("topclass")]
    page = (DOCS / "operating.md").read_text()
    assert [name for name in [*metrics, *ENVIRONMENT_VARIABLES.values()] if name not in page] == []
