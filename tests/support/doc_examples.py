"""Extracts the examples of the manual, so that tests can run them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def extract_code_blocks(page, language):
    """Return the fenced blocks of `page`, a path below the project root, whose language matches a pattern."""
    text = (ROOT / page).read_text(encoding="utf-8")
    blocks = re.findall(rf"^```(?:{language})\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert blocks, f"{page} has no {language} block"
    return blocks
