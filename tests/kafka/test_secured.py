"""A user of somebody else's cluster, with no more rights than `feedline requirements` asks for."""

import asyncio
import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import trustme
from confluent_kafka.admin import NewTopic
from confluent_kafka.schema_registry import Schema

from feedline.config.deployment import Deployment
from feedline.errors import Fatal, Retry
from feedline.kafka import topics
from feedline.kafka.cluster import Cluster
from feedline.kafka.reading import first_offsets
from feedline.processors import ledger as state
from feedline.simulators.databank import DatabankSimulator
from feedline.simulators.imin import IminSimulator
from tests.support.deployment import Folder
from tests.support.secured import PASSWORD, SecuredBroker, guarded_registry
from tests.support.waiting import until

HIGH_FIRST = (Path(__file__).parents[2] / "processors/high-first.toml").read_text()
CREATING, TRIMMING = "creating the topics", "keeping processors' state small"


class Tenant(Folder):
    def __init__(self, path, secured, prefix):
        self.secured, self.login = secured, secured.broker.add_user()
        super().__init__(path, secured, prefix)

    def configure(self, client={}, **registry):
        super().configure(
            kafka={
                "bootstrap_servers": self.secured.broker.secured_servers,
                "replicas": 1,
                "client": self.login | client,
            },
            registry={"url": self.secured.guarded_url, "username": "writer", "password": PASSWORD} | registry,
        )

    def requirements(self):
        return json.loads(self.command("requirements", "--json").stdout)

    def allow(self, acls, *extras):
        granted = [acl for acl in acls if acl.get("only_for") in (None, *extras)]
        self.secured.broker.allow(self.login["sasl.username"], granted)

    def allow_all_but(self, *withheld):
        rights = {"topic": ["Create", "Read", "Write", "DescribeConfigs", "Delete"], "transactional-id": ["Write"]}
        self.allow(
            {"resource": resource, "name": self.prefix, "pattern": "prefixed", "operations": [operation]}
            for resource, operations in (rights | {"group": ["Read"]}).items()
            for operation in operations
            if (resource, operation) != withheld
        )


@pytest.fixture(scope="module")
def secured(tmp_path_factory, servers):
    with SecuredBroker(tmp_path_factory.mktemp("secured")) as broker, guarded_registry(servers.registry_url) as url:
        yield SimpleNamespace(
            broker=broker,
            guarded_url=url,
            bootstrap_servers=broker.bootstrap_servers,
            registry_url=servers.registry_url,
        )


@pytest.fixture
def tenant(tmp_path, secured, prefix):
    tenant = Tenant(tmp_path, secured, prefix)
    yield tenant
    tenant.close()


@pytest.fixture
async def databank(tenant):
    async with DatabankSimulator() as databank:
        for _ in range(100):
            databank.publish()
        tenant.connect("databank", databank)
        yield databank


async def catch_up(tenant, status=0):
    said = (await asyncio.to_thread(tenant.catch_up, status=status)).stderr
    assert PASSWORD not in said
    assert "Traceback" not in said
    return said


async def test_a_run_makes_what_it_needs_with_the_printed_acls(tenant, databank):
    tenant.write("processors/high-first.toml", HIGH_FIRST)
    needed = tenant.requirements()
    tenant.allow(needed["acls"], CREATING)

    await catch_up(tenant)

    assert tenant.audit("databank", databank).exact
    assert sorted(tenant.keys("high-first")) == sorted(databank.first_tellings()) != []
    assert [tenant.prefix + name for name in tenant.topics()] == sorted(topic["name"] for topic in needed["topics"])
    for topic in needed["topics"]:
        made = topics.describe(tenant.cluster, topic["name"])
        assert (topic["config"] | topic["optional_config"]).items() <= made.config.items()

    for command in ("check --live", "offsets reset --yes databank"):
        await asyncio.to_thread(tenant.command, *command.split())
    assert "ask for the ACLs" in tenant.command("remove", "--yes", "high-first", status=1).stderr
    tenant.allow(needed["acls"], "`feedline remove`")
    tenant.command("remove", "--yes", "high-first")
    until(lambda: not any("high-first" in name for name in tenant.topics()))


async def test_a_run_needs_no_right_to_create_what_was_made_beforehand(tenant, databank):
    async with IminSimulator() as imin:
        for _ in range(100):
            imin.publish()
        tenant.connect("imin", imin, topic={"partitions": 2})
        tenant.write("processors/high-first.toml", HIGH_FIRST)
        tenant.write("processors/changes.toml", {"input": f"imin.{imin.settings()['feeds'][0]}"})
        tenant.configure(username="reader")
        needed = tenant.requirements()
        tenant.allow(needed["acls"])
        new = [NewTopic(t["name"], t["partitions"], t["replicas"], config=t["config"]) for t in needed["topics"]]
        for answer in tenant.admin.create_topics(new).values():
            answer.result()
        for subject in needed["subjects"]:
            tenant.registry.register_schema(subject["name"], Schema(json.dumps(subject["schema"], indent=2), "AVRO"))

        for _ in range(2):  # the second run reads its positions, and must add nothing
            said = await catch_up(tenant)
            assert "left as it is" not in said
            assert "denied" not in said
            assert tenant.audit("imin", imin).exact
            assert tenant.audit("databank", databank).exact
            assert sorted(tenant.keys("high-first")) == sorted(databank.first_tellings()) != []
            assert tenant.keys("changes")


@pytest.mark.parametrize(
    ("resource", "operation", "message"),
    [
        ("topic", "Create", "get the Create ACL, or ask for the topics that `feedline requirements` prints"),
        ("topic", "Write", "ask for the ACLs that `feedline requirements` prints"),
        ("topic", "Read", "ask for the ACLs that `feedline requirements` prints"),
        ("topic", "DescribeConfigs", "denied describing the topic"),
        ("group", "Read", "denied joining the group"),
        ("transactional-id", "Write", "denied taking the transactional id"),
    ],
)
async def test_a_missing_acl_ends_a_run_with_the_remedy(tenant, databank, resource, operation, message):
    tenant.allow_all_but(resource, operation)
    assert message in await catch_up(tenant, status=1)


async def test_an_output_that_can_no_longer_be_checked_stops_every_edit_but_a_reset(tenant, databank):
    tenant.allow_all_but()
    await catch_up(tenant)
    tenant.login = tenant.secured.broker.add_user()
    tenant.configure()
    tenant.connect("databank", databank, topic={"name": "renamed"})
    tenant.allow(tenant.requirements()["acls"], CREATING)

    said = tenant.command("pause", "databank", status=1).stderr
    assert "the last transaction of databank is whole; to do without, run `feedline offsets reset databank`" in said
    tenant.command("offsets", "reset", "--yes", "databank")
    await catch_up(tenant)
    assert tenant.keys("renamed") == tenant.keys("databank")


async def test_a_wrong_password_ends_a_run_with_the_remedy(tenant, databank):
    tenant.configure(client={"sasl.password": "wrong-horse"})
    said = await catch_up(tenant, status=1)
    assert "check the sasl.* settings under [kafka.client]" in said
    assert "wrong-horse" not in said


async def test_a_registry_that_refuses_a_schema_ends_a_run_with_the_remedy(tenant, databank):
    tenant.allow_all_but()
    tenant.configure(username="reader")
    assert "or the subjects, that `feedline requirements` prints" in await catch_up(tenant, status=1)
    assert tenant.keys("databank") == []


def test_a_wrong_registry_password_is_named(tenant):
    tenant.configure(password="wrong-horse")
    with pytest.raises(Fatal, match=r"401.*check username and password under \[registry\]"):
        tenant.cluster.registry.probe()


def test_a_broker_that_is_not_trusted_is_named(tenant):
    trustme.CA().cert_pem.write_to_path(stranger := tenant.path / "stranger.pem")
    tenant.configure(client={"ssl.ca.location": str(stranger)})
    with pytest.raises(Retry, match=r"TLS to Kafka failed.*ssl\.\* under \[kafka.client\]"):
        topics.describe(tenant.cluster, "any")


def test_a_cluster_that_will_not_tell_its_replicas_is_asked_for_three(tenant):
    tenant.allow_all_but()
    kafka, registry = Deployment(tenant.path).settings().clients
    cluster = Cluster(kafka.model_copy(update={"replicas": None}), registry)
    with pytest.raises(Retry, match=r"factor of 3.*set replicas under \[kafka\]"):
        topics.ensure(cluster, topics.TopicSpec(tenant.prefix + "new"))


@pytest.mark.parametrize("may_trim", [True, False])
def test_state_is_kept_whether_or_not_it_may_be_trimmed(tenant, monkeypatch, caplog, may_trim):
    monkeypatch.setattr(state, "SLACK_BYTES", 0)
    tenant.write("processors/copy.toml", {"input": "elsewhere"})
    tenant.allow(tenant.requirements()["acls"], CREATING, *([TRIMMING] if may_trim else []))
    cluster = tenant.cluster
    topic = topics.ensure(cluster, topics.state_spec(cluster.names.state("copy"), 1))
    ledger = state.StateLedger(cluster, "copy", 0)
    ledger.take()
    for number in range(3):
        ledger.commit({"number": number})
        ledger.trim()
    ledger.read()
    ledger.close()

    assert ledger.position["number"] == 2
    assert (first_offsets(cluster, topic.name, [0])[0] > 0) == may_trim
    assert caplog.text.count("ask for the Delete ACL") == (not may_trim)
