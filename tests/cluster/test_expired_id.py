"""Kafka forgets a transactional id that has been quiet for 7 days, or here for two seconds."""

import asyncio
from contextlib import closing

import pytest

from feedline.errors import Retry
from feedline.kafka import topics
from feedline.kafka.ledger import Ledger
from feedline.simulators.databank import DatabankSimulator
from tests.support.brokers import lone_broker
from tests.support.deployment import Addresses, Folder
from tests.support.waiting import eventually

FORGETFUL = {
    "transactional.id.expiration.ms": "2000",
    "transaction.remove.expired.transaction.cleanup.interval.ms": "200",
}


@pytest.fixture
def folder(tmp_path, servers):
    with lone_broker(tmp_path / "kafka", FORGETFUL) as broker:
        yield (folder := Folder(tmp_path, Addresses(broker.bootstrap_servers, servers.registry_url), ""))
        folder.close()


def is_forgotten(folder, id_):
    states = [message.value() for message in folder.messages("__transaction_state") if id_ in message.key()]
    return states and states[-1] is None


async def test_once_its_id_has_expired_a_fenced_writer_still_commits_nothing_and_a_quiet_feed_goes_on(folder):
    for name in "position", "data":
        topics.ensure(folder.cluster, topics.positions_spec(name))
    record = "data", b"value", b"key", 0
    async with DatabankSimulator() as databank:
        databank.heartbeat_seconds = 60
        folder.connect("quiet", databank)
        copy = folder.start()
        await asyncio.to_thread(folder.await_state, "quiet", "live")
        old, new = (Ledger(folder.cluster, "feed", "position") for _ in range(2))
        with closing(old), closing(new):
            old.take()
            new.take()
            new.commit({"at": 1}, [record])
            await eventually(lambda: is_forgotten(folder, b"feed.0") and is_forgotten(folder, b"quiet.0"))
            with pytest.raises(Retry):
                old.commit({"at": 1}, [record])
        assert folder.keys("data") == ["key"]

        databank.publish()
        await eventually(lambda: folder.keys("quiet"))
        assert await asyncio.to_thread(copy.stop) == 0
        assert "retrying" in copy.log
        assert folder.audit("quiet", databank).exact
