"""Implements `topclass ingest`, which reads another program's topic into a Kafka collection."""

import os
from typing import Any

import click

from topclass_app.cli.daemon import make_daemon_options, run_daemon
from topclass_app.cli.help import define_command
from topclass_app.cli.options.common import kafka_url_argument
from topclass_app.cli.options.security import add_security_options
from topclass_app.cli.options.settings import settings_options
from topclass_app.cli.terminal.output import print_notice


@define_command(
    "ingest kafka://localhost:9092/photos --from-topic crawl --id-field page.url --vector-field embedding",
    "ingest kafka://localhost:9092/photos --from-topic crawl --id-field url --image-field jpeg",
    "ingest kafka://localhost:9092/photos --from-topic jpeg-files",
)
@kafka_url_argument
@click.option(
    "--from-topic", "source_topic", required=True, metavar="TOPIC", help="A topic of the same cluster."
)
@click.option("--id-field", metavar="FIELD", help="The id; dots select nested fields.  [default: the key]")
@click.option("--vector-field", metavar="FIELD", help="The vector.  [default: describe the image]")
@click.option(
    "--image-field",
    metavar="FIELD",
    help="An image file's bytes, or their base64.  [default: the whole value]",
)
@click.option(
    "--ignore-field", "ignored_fields", multiple=True, metavar="FIELD", help="Do not store it. Repeatable."
)
@click.option(
    "--schema-registry", "schema_registry_url", metavar="URL", help="Where Avro schemas are stored."
)
@click.option(
    "--group",
    metavar="NAME",
    help="The consumer group. A new name reads the topic again from its start.  [default: TOPIC]",
)
@settings_options
@make_daemon_options("How long a dead process keeps its partitions.")
@add_security_options
def run_ingest(
    url: str,
    source_topic: str,
    id_field: str | None,
    vector_field: str | None,
    image_field: str | None,
    ignored_fields: tuple[str, ...],
    http_host: str,
    http_port: int,
    **options: Any,
) -> None:
    """Add the vectors or images of a crawler's topic as they arrive.

    It reads JSON, MessagePack, Avro and image files. Other fields become attributes, and a null value
    deletes. Start it several times to share the topic's partitions. It logs to stderr, and stops cleanly
    on SIGTERM or Ctrl-C.
    """
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # Each core already describes an image of its own.
    from topclass_streams import FieldMapping, Ingester

    mapping = FieldMapping(id_field, vector_field, image_field, ignored_fields)
    run_daemon(Ingester(url, source_topic, mapping, http=(http_host, http_port), **options).run)
    print_notice("Ingestion has stopped.")
