"""What the campaign runs on: three brokers, a registry, five providers and two copies."""

import asyncio
import random
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from feedline.embedded import Registry, free_port
from feedline.simulators.databank import DatabankSimulator
from feedline.simulators.feedfm import FeedFmSimulator
from feedline.simulators.ft import FtSimulator
from feedline.simulators.imin import IminSimulator
from feedline.simulators.terminal247 import Terminal247Simulator
from tests.support.brokers import REPLICATED, Brokers
from tests.support.deployment import Addresses, Folder
from tests.support.kafka_proxy import KafkaProxy

SHIPPED = Path(__file__).parents[2] / "processors"
PROVIDERS = {  # each with its bursts a second, and the most changes in one
    "databank": (DatabankSimulator, 2, 12),
    "imin": (IminSimulator, 2, 20),
    "terminal": (Terminal247Simulator, 2, 12),
    "ft": (FtSimulator, 0.5, 1),  # its articles are fetched at two a second
    "feedfm": (FeedFmSimulator, 1, 2),
}


@dataclass
class Stage:
    brokers: Brokers
    registry: Registry
    proxy: KafkaProxy
    providers: dict
    folder: Folder
    copies: list

    async def publish(self, seed):
        async def bursts(name):
            (_, rate, most), dice = PROVIDERS[name], random.Random(f"{seed} {name}")
            while True:
                for _ in range(dice.randint(1, most)):
                    self.providers[name].publish()
                await asyncio.sleep(dice.expovariate(rate))

        await asyncio.gather(*map(bursts, self.providers))


@asynccontextmanager
async def staged(directory, seed):
    async with AsyncExitStack() as stack:
        registry = Registry(directory / "registry", free_port())
        stack.callback(registry.kill)
        registry.start()
        brokers = stack.enter_context(Brokers(directory, REPLICATED | {"transaction.state.log.num.partitions": "6"}))
        registry.wait_ready()
        proxy = stack.enter_context(KafkaProxy(brokers.bootstrap_servers))
        providers = {name: await stack.enter_async_context(kind(seed=seed)) for name, (kind, *_) in PROVIDERS.items()}
        providers["ft"].content = "plain"

        folder = Folder(directory / "deployment", Addresses(brokers.bootstrap_servers, registry.url), "chaos.")
        folder.admin = AdminClient({"bootstrap.servers": brokers.bootstrap_servers, "log_level": 0})  # quiet in outages
        folder.configure(kafka={"bootstrap_servers": proxy.bootstrap_servers}, run={"connector_workers": 1})
        for name, provider in providers.items():
            folder.connect(name, provider, topic={"partitions": 1 if name == "imin" else 2})
        for name in "high-first.toml", "news.py":
            folder.write(f"processors/{name}", (SHIPPED / name).read_text())
        folder.write("processors/everything.toml", {"input": "databank", "dedupe": "off"})
        folder.write("processors/slots.toml", {"input": "imin.slots"})
        stack.callback(lambda: [copy.kill() for copy in folder.copies])
        yield Stage(brokers, registry, proxy, providers, folder, [folder.start(), folder.start()])


async def read(function, *arguments):
    for _ in range(30):
        with suppress(KafkaException):  # a topic may be new, or its leader moving
            return await asyncio.to_thread(function, *arguments)
        await asyncio.sleep(1)
    return await asyncio.to_thread(function, *arguments)
