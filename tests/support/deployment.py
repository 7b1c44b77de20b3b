"""A deployment's folder on the test servers, driven as a user would drive it."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import psutil
import tomli_w
from confluent_kafka import Consumer, IsolationLevel, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from feedline.config.deployment import Deployment
from feedline.runtime.board import is_alive, read_copies
from tests.support.waiting import until

FEEDLINE = [sys.executable, "-m", "feedline"]


@dataclass
class Addresses:
    bootstrap_servers: str
    registry_url: str


@dataclass
class Row:
    key: str | None
    value: dict | None
    partition: int
    offset: int
    millis: int


class Copy:
    """A `feedline run`."""

    def __init__(self, command, folder, log, env):
        self._log = log
        with log.open("ab") as file:
            self.process = psutil.Popen(command, cwd=folder, stdout=file, stderr=file, env=env)

    @property
    def log(self):
        return self._log.read_text()

    @property
    def workers(self):
        return self.process.children()

    def signal_all(self, signal):
        with suppress(psutil.NoSuchProcess):
            for process in [self.process, *self.workers]:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(signal)

    def kill(self):
        self.signal_all(9)
        self.process.wait()

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)


class Folder:
    def __init__(self, path, servers, prefix):
        self.path, self.servers, self.prefix = path, servers, prefix
        self.env = dict(os.environ)
        self.copies = []
        self._numbers = count()
        self.configure()

    def configure(self, **tables):
        """Writes feedline.toml, with these tables merged in."""
        settings = {
            "kafka": {"bootstrap_servers": self.servers.bootstrap_servers, "topic_prefix": self.prefix},
            "registry": {"url": self.servers.registry_url},
            "web": {"listen": "off"},
        }
        self.write("feedline.toml", {name: settings.get(name, {}) | tables.get(name, {}) for name in settings | tables})

    def write(self, name, content):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else tomli_w.dumps(content))

    def connect(self, name, simulator, **settings):
        self.write(f"connectors/{name}.toml", {"type": simulator.type, **simulator.settings(), **settings})

    def start(self, *arguments):
        log = self.path / f"run-{next(self._numbers)}.log"
        self.copies.append(Copy([*FEEDLINE, "run", *arguments], self.path, log, self.env))
        return self.copies[-1]

    def command(self, *arguments, status=0, stdin=""):
        done = subprocess.run(
            [*FEEDLINE, *arguments],
            cwd=self.path,
            env=self.env,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=180,
        )
        assert status is None or done.returncode == status, done.stdout + done.stderr
        return done

    def catch_up(self, *names, status=0):
        return self.command("run", "--until-caught-up", *names, status=status)

    def close(self):
        for copy in self.copies:
            copy.kill()
            print(copy.log[-3000:])  # pytest shows it if the test has failed

    @cached_property
    def cluster(self):
        return Deployment(self.path).cluster()

    def reports(self, name):
        """What live copies last said of a connector or processor."""
        alive = [copy for copy in read_copies(self.cluster) if is_alive(copy, time.time())]
        return [report for copy in alive for report in copy.reports if report.name == name]

    def await_state(self, name, state):
        return until(lambda: next((report for report in self.reports(name) if report.state == state), None))

    # The rest uses nothing of ours, as a consumer would not.

    @cached_property
    def admin(self):
        return AdminClient({"bootstrap.servers": self.servers.bootstrap_servers})

    @cached_property
    def registry(self):
        return SchemaRegistryClient({"url": self.servers.registry_url})

    def topics(self):
        names = self.admin.list_topics(timeout=30).topics
        return sorted(name.removeprefix(self.prefix) for name in names if name.startswith(self.prefix))

    def messages(self, topic, isolation="read_committed"):
        """All of a topic so far; nothing if it does not exist."""
        name = self.prefix + topic
        partitions = self.admin.list_topics(name, 30).topics[name].partitions
        if not partitions:
            return []
        wanted = {TopicPartition(name, partition): OffsetSpec.latest() for partition in partitions}
        asked = self.admin.list_offsets(wanted, isolation_level=IsolationLevel.READ_UNCOMMITTED)
        ends = {place.partition: answer.result().offset for place, answer in asked.items()}
        consumer = Consumer(
            {
                "bootstrap.servers": self.servers.bootstrap_servers,
                "group.id": "tests",
                "isolation.level": isolation,
                "enable.auto.commit": False,
                "enable.partition.eof": True,
                "auto.offset.reset": "earliest",
                "fetch.wait.max.ms": 10,
                "fetch.queue.backoff.ms": 5,
            }
        )
        consumer.assign([TopicPartition(name, partition, -2) for partition in partitions])
        messages = []
        try:
            while ends:
                for message in consumer.consume(10_000, 0.02):
                    if not message.error():
                        messages.append(message)
                    elif message.error().code() != KafkaError._PARTITION_EOF:
                        raise KafkaException(message.error())
                    if message.offset() >= ends.get(message.partition(), 0):
                        ends.pop(message.partition(), None)
        finally:
            consumer.close()
        return messages

    def end(self, topic, committed=False):
        """The end of the first partition, or with `committed` the start of any open transaction. 0 with no topic."""
        if not self.admin.list_topics(self.prefix + topic, 30).topics[self.prefix + topic].partitions:
            return 0
        level = IsolationLevel.READ_COMMITTED if committed else IsolationLevel.READ_UNCOMMITTED
        place = TopicPartition(self.prefix + topic, 0)
        with suppress(KafkaException):  # a new topic has no leader for a moment
            return self.admin.list_offsets({place: OffsetSpec.latest()}, isolation_level=level)[place].result().offset
        return 0

    def rows(self, topic):
        """Committed records, through confluent-kafka's own deserializer."""
        decode, context = AvroDeserializer(self.registry), SerializationContext(self.prefix + topic, MessageField.VALUE)
        return [
            Row(m.key() and m.key().decode(), decode(m.value(), context), m.partition(), m.offset(), m.timestamp()[1])
            for m in self.messages(topic)
        ]

    def keys(self, topic):
        return [message.key().decode() for message in self.messages(topic)]

    def audit(self, name, simulator):
        """Compares the connector's topics with its simulator's log."""
        delivered = {}
        for output in list(simulator.log):
            rows = self.rows(f"{name}.{output}".rstrip("."))
            delivered[output] = [(row.key, row.value and json.loads(row.value["raw"])) for row in rows]
        return simulator.audit(delivered)
