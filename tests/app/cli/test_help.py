"""Tests help pages and option choices."""

import re
import shlex

import pytest

from topclass.learning import LEARNERS
from topclass.query.options import ORDERS, STRATEGIES
from topclass_app.cli import main


@pytest.mark.parametrize("name", main.commands)
def test_help_examples_use_only_declared_flags(cli, name):
    examples = re.findall(
        rf"^ +topclass {name}\b(.*)", cli.run_command(f"{name} --help").stdout, re.MULTILINE
    )
    flags = {flag for option in main.commands[name].params for flag in option.opts}
    assert examples
    assert {word for example in examples for word in shlex.split(example) if word.startswith("--")} <= flags


def test_option_choices_match_library_constants():
    options = {option.name: option for name in ("top", "train") for option in main.commands[name].params}
    choices = [tuple(options[name].type.choices) for name in ("strategy", "order", "learner")]
    assert choices == [STRATEGIES, ORDERS, LEARNERS]
