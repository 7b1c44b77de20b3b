"""A cluster of real KRaft nodes on loopback, each both broker and controller."""

import base64
import uuid
from contextlib import contextmanager
from pathlib import Path

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from feedline.embedded import Broker, free_port
from tests.support.waiting import until

REPLICATED = {
    "offsets.topic.replication.factor": "3",
    "transaction.state.log.replication.factor": "3",
    "transaction.state.log.min.isr": "2",
    "default.replication.factor": "3",
    "min.insync.replicas": "2",
    "log.flush.interval.messages": str(2**63 - 1),
    "log.index.size.max.bytes": str(256 << 10),
}


@contextmanager
def lone_broker(directory, settings):
    broker = Broker(directory, free_port(), settings=settings)
    broker.start()
    try:
        broker.wait_ready()
        yield broker
    finally:
        broker.kill()


class Brokers:
    """A context manager. `settings` is the properties of every node, or a list with those of each.

    They go over `Broker`'s own, and node ids, listeners and voters are filled in where they are not given.
    """

    def __init__(self, directory, settings=REPLICATED, ports=None, cluster_id=None):
        each = settings if isinstance(settings, list) else [settings] * 3
        ports = ports or [free_port() for _ in each]
        controllers = {id_: free_port() for id_, _ in enumerate(each, 1)}
        voters = ",".join(f"{id_}@127.0.0.1:{port}" for id_, port in controllers.items())
        cluster_id = cluster_id or base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        nodes = [
            Broker(
                Path(directory) / f"kafka-{id_}",
                port,
                controller_port=controllers[id_],
                settings={"node.id": str(id_), "controller.quorum.voters": voters, **own},
                cluster_id=cluster_id,
            )
            for id_, port, own in zip(controllers, ports, each, strict=True)
        ]
        self.nodes = {int(node.settings["node.id"]): node for node in nodes}
        self.bootstrap_servers = ",".join(node.bootstrap_servers for node in nodes)

    def __enter__(self):
        try:
            self.revive()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()

    def kill(self, *ids):
        """As `kill -9`: the nodes named, or all."""
        for id_ in ids or self.nodes:
            self.nodes[id_].kill()

    def revive(self):
        """Starts every node that is not running, and waits until they serve."""
        dead = [node for node in self.nodes.values() if not node.alive]
        for node in dead:
            node.start()
        for node in dead:
            node.wait_ready()

    def metadata(self):
        """Every topic, with its leaders and replicas."""
        admin = AdminClient({"bootstrap.servers": self.bootstrap_servers, "log_level": 0})
        return admin.list_topics(timeout=30)

    def await_in_sync(self):
        def holds():
            try:
                topics = self.metadata().topics.values()
            except KafkaException:
                return False
            return all(len(p.isrs) == len(p.replicas) for topic in topics for p in topic.partitions.values())

        until(holds, 180)
