"""Tests `topclass demo`."""

import re

import numpy as np
import pytest
from PIL import Image


@pytest.mark.parametrize("flags", ["", "--kafka"])
def test_demo_ranks_requested_digit_first(cli, flags):
    result = cli.run_command(f"demo --digit 8 {flags}")
    assert int(re.search(r"(\d+) of the top 50 show that digit", result.stdout)[1]) >= 45
    assert ("A standing query's first match was" in result.stdout) == bool(flags)
    assert "no image" not in result.stderr
    with Image.open("topclass-demo/top.png") as sheet:
        assert (np.asarray(sheet) < 60).mean() > 0.015
