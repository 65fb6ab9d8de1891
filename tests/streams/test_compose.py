"""Run the settings, commands and health checks of docker-compose.yml on loopback ports."""

import asyncio
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import yaml
from kafka_processes import TOPCLASS

from topclass_streams import LocalBroker, connect
from topclass_streams.local_broker.broker import find_free_port
from topclass_streams.local_broker.installer import KAFKA_VERSION

SERVICES = yaml.safe_load((Path(__file__).parents[2] / "docker-compose.yml").read_text())["services"]


def map_to_loopback(text, ports, directory):
    text = re.sub(r"(?<=[/@])(kafka)?(?=:\d)|0\.0\.0\.0", "127.0.0.1", str(text))
    text = re.sub(
        r"(?:(?<=:)|(?<=port ))\d{4,5}", lambda port: str(ports.setdefault(port[0], find_free_port())), text
    )
    return re.sub(r"(/var/lib/kafka)?/data", str(directory), text)


def test_compose_services_have_health_checks_volumes_and_loopback_ports():
    assert SERVICES["kafka"]["image"] == f"apache/kafka:{KAFKA_VERSION}"
    for service in SERVICES.values():
        assert service["healthcheck"]["test"] and service["volumes"]
        assert all(port.startswith("127.0.0.1:") for port in service["ports"])


async def test_compose_settings_and_commands_start_a_working_cluster(tmp_path, vectors):
    ports = {}
    properties = {
        name.removeprefix("KAFKA_").lower().replace("_", "."): map_to_loopback(
            value, ports, tmp_path / "kafka" / "topics"
        )
        for name, value in SERVICES["kafka"]["environment"].items()
    }
    # The local broker formats a quorum that finds its voters, where the image is told them.
    properties["controller.quorum.bootstrap.servers"] = properties.pop(
        "controller.quorum.voters"
    ).removeprefix("1@")
    with ExitStack() as stack:
        stack.enter_context(LocalBroker(tmp_path / "kafka", ports["9092"], properties=properties))

        async def start_service(name):
            service_ports = dict(ports)
            directory = tmp_path / name
            command = shlex.split(map_to_loopback(SERVICES[name]["command"], service_ports, directory))
            process = stack.enter_context(subprocess.Popen([*TOPCLASS, *command]))
            stack.callback(process.kill)
            check = [
                sys.executable,
                "-c",
                map_to_loopback(SERVICES[name]["healthcheck"]["test"][-1], service_ports, directory),
            ]
            while subprocess.run(check, capture_output=True, check=False).returncode:
                assert process.poll() is None
                await asyncio.sleep(0.5)

        async with asyncio.timeout(180):
            await asyncio.gather(start_service("worker-1"), start_service("worker-2"))
            await asyncio.gather(start_service("web"), start_service("ingest"))
        async with connect(f"kafka://127.0.0.1:{ports['9092']}/photos", timeout_s=60) as client:
            await client.add(range(100), vectors[:100])
            async with asyncio.timeout(60):  # The second worker owns a shard only once it has caught up.
                while not is_balanced_with_standbys(status := await client.status()):
                    await asyncio.sleep(0.1)
    assert status["count"] == 100


def is_balanced_with_standbys(status):
    shards = status["shards"]
    has_standbys = not status["missing_shards"] and all(shard["standbys"] for shard in shards)
    return has_standbys and len({shard["owner"] for shard in shards}) == 2
