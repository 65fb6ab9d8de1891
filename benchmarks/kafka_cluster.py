"""Run a Kafka cluster of one controller and three brokers on loopback, for fault benchmarks and tests."""

import logging
import shutil
import signal
import subprocess
import time
from pathlib import Path

from confluent_kafka import ElectionType, KafkaException
from confluent_kafka.admin import AdminClient

from topclass_streams.local_broker.broker import find_free_port
from topclass_streams.local_broker.installer import build_java_command

CONTROLLER_ID = 0
BROKER_IDS = (1, 2, 3)
# The controller replaces a silent broker after its session timeout. Kafka's defaults are 9 s and 2 s.
FAST_FAILOVER = {"broker.session.timeout.ms": 3000, "broker.heartbeat.interval.ms": 500}
_JVM_OPTIONS = ("-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData")
_CLUSTER_ID = "topclass-test-cluster0"
_TIMEOUT_S = 120


def wait_until(predicate, description):
    deadline = time.monotonic() + _TIMEOUT_S
    while not predicate():
        if time.monotonic() > deadline:
            raise TimeoutError(f"timed out after {_TIMEOUT_S} s waiting for {description}")
        time.sleep(0.2)


class KafkaCluster:
    """As a context manager, it runs in the new `directory`. `properties` apply to every node."""

    def __init__(self, directory, properties=None):
        self._directory = Path(directory).resolve()
        self._properties = properties or {}
        self._java_command = [*build_java_command(print), *_JVM_OPTIONS]
        self._processes = {}
        self._log_offsets = {}
        self.addresses = {
            node_id: f"127.0.0.1:{find_free_port()}" for node_id in (CONTROLLER_ID, *BROKER_IDS)
        }
        self.bootstrap_servers = ",".join(self.addresses[broker_id] for broker_id in BROKER_IDS)

    def __enter__(self):
        try:
            self._format_nodes()
            self.start_nodes(*self.addresses)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for node_id in self._processes:
            self.stop_node(node_id, signal.SIGKILL)

    def start_nodes(self, *node_ids):
        """Start the nodes together, and return when they accept requests."""
        for node_id in node_ids:
            with self._get_path(node_id, "kafka.log").open("ab") as log:
                self._log_offsets[node_id] = log.tell()
                command = [*self._java_command, "kafka.Kafka", self._get_path(node_id, "server.properties")]
                self._processes[node_id] = subprocess.Popen(command, stdout=log, stderr=log)
        wait_until(lambda: all(map(self._has_started, node_ids)), f"nodes {node_ids} to start")

    def stop_node(self, node_id, signal_number=signal.SIGTERM):
        self.send_signal(node_id, signal_number)
        self._processes[node_id].wait(_TIMEOUT_S)

    def send_signal(self, node_id, signal_number):
        self._processes[node_id].send_signal(signal_number)

    def create_admin_client(self, *broker_ids):
        logger = logging.getLogger("librdkafka")
        logger.disabled = True
        servers = ",".join(self.addresses[broker_id] for broker_id in broker_ids or BROKER_IDS)
        return AdminClient({"bootstrap.servers": servers}, logger=logger)

    def fetch_partitions(self):
        """Return librdkafka's metadata of every partition, by topic and partition index."""
        deadline = time.monotonic() + _TIMEOUT_S
        while True:
            try:
                topics = self.create_admin_client().list_topics(timeout=1).topics
            except KafkaException:
                if time.monotonic() > deadline:
                    raise
            else:
                return {
                    (name, index): partition
                    for name, topic in topics.items()
                    for index, partition in topic.partitions.items()
                }

    def wait_for_full_isr(self):
        wait_until(
            lambda: all(len(state.isrs) == len(state.replicas) for state in self.fetch_partitions().values()),
            "all replicas to be in sync",
        )

    def elect_preferred_leaders(self):
        def run_election():
            admin_client = self.create_admin_client()
            admin_client.elect_leaders(ElectionType.PREFERRED).result(_TIMEOUT_S)
            return all(state.leader == state.replicas[0] for state in self.fetch_partitions().values())

        wait_until(run_election, "the preferred leader election")

    def _get_path(self, node_id, name):
        return self._directory / f"node-{node_id}" / name

    def _has_started(self, node_id):
        log_path = self._get_path(node_id, "kafka.log")
        if (exit_code := self._processes[node_id].poll()) is not None:
            raise RuntimeError(f"node {node_id} exited with code {exit_code}; see {log_path}")
        with log_path.open("rb") as log:
            log.seek(self._log_offsets[node_id])
            return b"Kafka Server started" in log.read()

    def _format_nodes(self):
        """Format the controller's directory and copy it, which saves starting a JVM for each broker."""
        for node_id in self.addresses:
            config_path = self._get_path(node_id, "server.properties")
            config_path.parent.mkdir(parents=True)
            config_path.write_text("".join(f"{k}={v}\n" for k, v in self._build_properties(node_id).items()))
        config_path = self._get_path(CONTROLLER_ID, "server.properties")
        arguments = ["kafka.tools.StorageTool", "format", "-t", _CLUSTER_ID, "-c", config_path]
        subprocess.run([*self._java_command, *arguments], check=True, capture_output=True)
        for broker_id in BROKER_IDS:
            data_path = shutil.copytree(
                self._get_path(CONTROLLER_ID, "data"), self._get_path(broker_id, "data")
            )
            # Without a directory.id, the broker generates its own.
            (data_path / "meta.properties").write_text(
                f"version=1\ncluster.id={_CLUSTER_ID}\nnode.id={broker_id}\n"
            )

    def _build_properties(self, node_id):
        is_controller = node_id == CONTROLLER_ID
        listener = f"{'CONTROLLER' if is_controller else 'PLAINTEXT'}://{self.addresses[node_id]}"
        return {
            "process.roles": "controller" if is_controller else "broker",
            "node.id": node_id,
            "controller.quorum.voters": f"{CONTROLLER_ID}@{self.addresses[CONTROLLER_ID]}",
            "controller.listener.names": "CONTROLLER",
            "listeners": listener,
            "advertised.listeners": listener,
            "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT",
            "log.dirs": self._get_path(node_id, "data"),
            "log.cleaner.dedupe.buffer.size": 16 * 2**20,  # The default is half of this heap.
            "num.network.threads": 1,
            "num.io.threads": 2,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            **self._properties,
        }
