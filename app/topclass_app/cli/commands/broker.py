"""Implements `topclass broker`, which runs a local Kafka broker."""

import signal
from contextlib import suppress
from pathlib import Path

import click

from topclass_app.cli.help import define_command
from topclass_app.cli.options.common import DIRECTORY
from topclass_app.cli.terminal.output import print_line, print_notice


@define_command("broker --port 9092 --data kafka")
@click.option("--port", type=click.IntRange(1, 65_535), default=9092, show_default=True, help="On 127.0.0.1.")
@click.option(
    "--data", "data_directory", type=DIRECTORY, required=True, help="Where the broker keeps its topics."
)
def run_broker(port: int, data_directory: Path) -> None:
    """Run Apache Kafka on this machine, without Docker.

    The first use fetches Kafka's jars, and Java if there is none.
    """
    from topclass_streams import LocalBroker

    # Kafka runs in its own process session and does not receive these signals, so this process must stop it.
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), LocalBroker(data_directory, port, on_message=print_notice) as broker:
        print_line(f"Kafka is ready at {broker.address}; collections are kafka://{broker.address}/NAME")
        broker.wait()
