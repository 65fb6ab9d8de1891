"""Run a single-node Apache Kafka on loopback, without Docker, for demos, tests and one-machine use."""

import base64
import logging
import os
import socket
import subprocess
import time
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from topclass_streams.errors import BrokerError
from topclass_streams.local_broker.installer import build_java_command

logger = logging.getLogger(__name__)
_START_TIMEOUT_S = 120
_STOP_TIMEOUT_S = 30
# The broker shares a few cores with the workers and is I/O-bound, so the parallel garbage collector and the
# optimizing compiler would cost more CPU time than they save.
_JVM_OPTIONS = ("-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")


def find_free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class LocalBroker:
    """A Kafka process on 127.0.0.1. As a context manager, it runs for the duration of the block.

    Args:
        data_dir: The directory for its topics and its log file.
        port: The plaintext port. The default is any free port.
        properties: Overrides of Kafka's server properties.
        listeners: Additional ports by security protocol, such as `{"SASL_SSL": 9094}`.
        on_message: A callback that receives a message before each download that the first use needs.
    """

    def __init__(
        self,
        data_dir: str | os.PathLike[str],
        port: int | None = None,
        *,
        properties: Mapping[str, object] | None = None,
        listeners: Mapping[str, int] | None = None,
        on_message: Callable[[str], None] = logger.warning,
    ) -> None:
        self.data_dir = Path(data_dir).resolve()
        self.port = port or find_free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.log_path = self.data_dir / "kafka.log"
        self._property_overrides = properties or {}
        self._extra_listeners = listeners or {}
        self._on_message = on_message
        self._lock = FileLock(self.data_dir / "broker.lock", timeout=0, thread_local=False)
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.stop(kill=True)
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Start Kafka, and return when it accepts requests.

        Raises:
            BrokerError: The port or directory is unavailable, a download failed, or Kafka did not start.
        """
        self._acquire_directory_and_port()
        java_command = [*build_java_command(self._on_message), *_JVM_OPTIONS]
        properties_path = self.data_dir / "server.properties"
        properties_path.touch(0o600)
        lines = [_format_property(name, value) for name, value in self._build_properties().items()]
        properties_path.write_text("".join(lines), "ascii")
        with self.log_path.open("wb") as output:
            if not (self.data_dir / "topics" / "meta.properties").exists():
                cluster_id = base64.urlsafe_b64encode(b"\x40" + uuid.uuid4().bytes[1:]).decode().rstrip("=")
                format_command = [*java_command, "kafka.tools.StorageTool", "format", "--standalone"]
                format_command += ["-t", cluster_id, "-c", str(properties_path)]
                if subprocess.call(format_command, stdout=output, stderr=output):
                    raise self._make_error("could not format its data directory")
            # In a new session Kafka does not receive Ctrl-C, so its clients can stop cleanly first.
            self._process = subprocess.Popen(
                [*java_command, "kafka.Kafka", properties_path],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        deadline = time.monotonic() + _START_TIMEOUT_S
        while b"Kafka Server started" not in self.log_path.read_bytes():
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise self._make_error("did not start")
            time.sleep(0.1)

    def wait(self) -> None:
        """Block while Kafka runs, and raise BrokerError when it exits."""
        assert self._process is not None
        raise self._make_error(f"exited with code {self._process.wait()}")

    def stop(self, *, kill: bool = False) -> None:
        """Stop Kafka. With `kill`, do not wait for a clean shutdown."""
        if self._process is not None:
            try:
                self._process.terminate()
                self._process.wait(0 if kill else _STOP_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()
            self._process = None
        self._lock.release()

    def _acquire_directory_and_port(self) -> None:
        try:
            self.data_dir.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
            socket.create_server(("127.0.0.1", self.port)).close()
        except Timeout:
            raise BrokerError(
                f"another broker uses {self.data_dir}; stop it or choose another directory"
            ) from None
        except OSError as error:
            raise BrokerError(
                f"cannot run a broker on port {self.port} in {self.data_dir}: {error.strerror}; "
                "choose another port or directory"
            ) from None

    def _build_properties(self) -> dict[str, object]:
        ports = {"PLAINTEXT": self.port, "CONTROLLER": self._load_controller_port(), **self._extra_listeners}
        listeners = ",".join(f"{name}://127.0.0.1:{port}" for name, port in ports.items())
        protocols = (f"{name}:{'PLAINTEXT' if name == 'CONTROLLER' else name}" for name in ports)
        return {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.bootstrap.servers": f"127.0.0.1:{ports['CONTROLLER']}",
            "controller.listener.names": "CONTROLLER",
            "listeners": listeners,
            "advertised.listeners": listeners,
            "listener.security.protocol.map": ",".join(protocols),
            "log.dirs": self.data_dir / "topics",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            # -1 selects the OS default. With Kafka's 100 kB, a query's model takes several socket reads.
            "socket.receive.buffer.bytes": -1,
            "socket.send.buffer.bytes": -1,
            # After a crash, the node waits this long for its previous registration to expire.
            "broker.session.timeout.ms": 3000,
            "broker.heartbeat.interval.ms": 500,
            **self._property_overrides,
        }

    def _load_controller_port(self) -> int:
        """Return the controller's port. It is chosen once, because the quorum's log records it."""
        port_path = self.data_dir / "controller.port"
        if not port_path.exists():
            port_path.write_text(str(find_free_port()))
        return int(port_path.read_text())

    def _make_error(self, problem: str) -> BrokerError:
        return BrokerError(f"Kafka {problem}; the reason is in {self.log_path}")


def _format_property(name: str, value: object) -> str:
    """Return one line of a Java properties file, whose escapes are UTF-16 code units."""
    code_units = memoryview(str(value).encode("utf-16")).cast("H")[1:]
    characters = (
        chr(unit) if 32 <= unit < 127 and chr(unit) != "\\" else f"\\u{unit:04x}" for unit in code_units
    )
    return f"{name}={''.join(characters)}\n"
