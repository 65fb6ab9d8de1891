"""Defines the `topclass` command group.

To add a command, write a module in `commands/` and add one line to `_COMMANDS`. `topclass --help` imports all
these modules, so they import NumPy, asyncio and other slow packages only inside functions.
"""

from pkgutil import resolve_name

import click

from topclass_app.cli.help import format_examples
from topclass_app.cli.runtime import CommandGroup

# Each entry is `module:function` in `commands/`. The help lists them in this order.
_COMMANDS = (
    "demo:run_demo",
    "create:create_collection",
    "add:add_sources",
    "update:update_rows",
    "delete:delete_rows",
    "count:count_rows",
    "concepts:label_rows",
    "concepts:suggest_rows",
    "concepts:estimate_matches",
    "concepts:list_concepts",
    "train:train_model",
    "search:search_top_k",
    "search:search_nearest",
    "export:export_ranking",
    "evaluate:evaluate_strategies",
    "serve:serve_collection",
    "status:show_status",
    "register:register_model",
    "relocate:relocate_directory",
    "copy:run_copy",
    "backup:create_backup",
    "verify:run_verify",
    "drop:run_drop",
    "broker:run_broker",
    "worker:run_worker",
    "ingest:run_ingest",
    "rejected:list_rejections",
    "watch:watch_matches",
)


@click.group(
    "topclass",
    cls=CommandGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=format_examples(
        "demo",
        "add photos ~/Pictures",
        "top photos --text 'a cow in a field'",
        "train --from photos --positive cats/ -o cat.json",
        "top photos cat.json --sheet cats.png",
    )
    + "\n\nExit codes: 0 success, 1 failure, 2 usage error, 3 partial success, 130 interrupted.",
    commands=[resolve_name(f"{__name__}.commands.{entry}") for entry in _COMMANDS],
)
@click.version_option(package_name="topclass", message="topclass %(version)s")
def main() -> None:
    """Find the images that a classifier scores highest.

    WHERE, in any command, is a directory or kafka://HOST:PORT/NAME.
    """
