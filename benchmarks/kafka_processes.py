"""Run `topclass worker` as a child process, for the benchmarks and the tests that kill it."""

import asyncio
import json
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from topclass_streams.kafka.address import CollectionAddress
from topclass_streams.kafka.connection import Connection
from topclass_streams.local_broker.broker import find_free_port
from topclass_streams.metadata.topics import TOPIC_CONFIGS

TOPCLASS = [sys.executable, "-m", "topclass_app"]
_NO_PROXY_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class WorkerProcess:
    def __init__(self, url, directory, *flags, **popen_options):
        self.url = url
        self.state_directory = Path(directory)
        self.flags = flags
        self.popen_options = popen_options
        self.log_path = self.state_directory.with_suffix(".log")
        self.process = self.port = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def start(self):
        self.port = find_free_port()
        command = [
            *TOPCLASS,
            "worker",
            self.url,
            "--data",
            self.state_directory,
            "--http-port",
            self.port,
            *self.flags,
        ]
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                list(map(str, command)), stdout=log, stderr=log, **self.popen_options
            )
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """Send SIGTERM, and return the exit code."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(60)

    @property
    def log(self):
        return self.log_path.read_text()

    def get(self, path):
        """Return the status and text from the worker's HTTP endpoint."""
        try:
            with _NO_PROXY_OPENER.open(f"http://127.0.0.1:{self.port}{path}", timeout=10) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
        except OSError:
            return None, ""

    async def wait_until_ready(self, timeout_s=180):
        """Wait until its shards are current, and return its health report."""
        deadline = time.monotonic() + timeout_s
        while (response := await asyncio.to_thread(self.get, "/ready"))[0] != 200:
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"the worker did not get ready:\n{self.log[-4000:]}")
            await asyncio.sleep(0.1)
        return json.loads(response[1])


async def alter_topic_config(url, role, changes):
    """Change some of a topic's settings."""
    async with Connection(CollectionAddress.parse(url)) as connection:
        configs = {name: str(value) for name, value in (TOPIC_CONFIGS[role] | changes).items()}
        topic = ConfigResource(ConfigResourceType.TOPIC, connection.address.get_topic(role), configs)
        for response in await (await connection.connect()).alter_configs([topic]):
            assert response.resources[0][0] == 0, response
