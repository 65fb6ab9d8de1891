"""Declares the options that the commands on concepts share."""

import click

from topclass_app.cli.options.query import make_conditions_option

min_precision_option = click.option(
    "--min-precision",
    type=click.FloatRange(0, 1, min_open=True),
    metavar="FRACTION",
    help="As many rows as have this precision, with 90% confidence. Needs an audit.  [default: the best F1]",
)
where_option = make_conditions_option(
    "--where", help="Only rows that match site=a or 'year>=2000'. Repeatable."
)
