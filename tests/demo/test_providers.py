import asyncio
import gc
import tracemalloc

import pytest

from feedline.config.deployment import Deployment
from feedline.demo import providers
from feedline.errors import ConfigError


async def test_the_written_files_use_the_advertised_host_and_replace_only_their_own(tmp_path):
    async with providers.serving(advertise="simulators") as simulators:
        providers.write_files(tmp_path, simulators)
        providers.write_files(tmp_path, simulators)
        _, units = Deployment(tmp_path).check()
        connectors = [unit.settings for unit in units.values() if unit.kind == "connector"]
        assert {unit.file for unit in units.values()} == {*simulators, "high-first", "news"}
        assert all(c.url.startswith("http://simulators:") and c.allow_http for c in connectors)
        assert simulators["imin"].cdn_url.startswith("http://simulators:")

        (tmp_path / "connectors/ft.toml").write_text("mine")
        with pytest.raises(ConfigError, match="would be overwritten"):
            providers.write_files(tmp_path, simulators)
        assert (tmp_path / "connectors/ft.toml").read_text() == "mine"


async def test_forgetting_bounds_memory():
    async with providers.serving() as simulators:
        pass
    for name, simulator in simulators.items():
        tracemalloc.start(5)
        held = []
        for _ in range(5):
            for _ in range(300):
                simulator.publish()
            simulator.forget(100)
            gc.collect()  # also empties the interpreter's free lists, whose fill depends on earlier tests
            traces = tracemalloc.take_snapshot().filter_traces(
                [tracemalloc.Filter(True, "*/simulators/*", all_frames=True)]
            )
            held.append(sum(trace.size for trace in traces.traces))
        tracemalloc.stop()
        assert held[-1] - held[2] < 150_000, name  # each grows by more than 250 kB if it keeps everything


async def test_a_connector_reads_on_after_the_simulators_forget(folder):
    delivered = dict.fromkeys(["imin", "databank", "terminal", "ft"], 0)
    async with providers.serving() as simulators:
        providers.write_files(folder.path, simulators)
        for _ in range(2):
            for simulator in simulators.values():
                for _ in range(150):
                    simulator.publish()
            await asyncio.to_thread(folder.catch_up, *delivered)
            for name, before in delivered.items():
                audit = folder.audit(name, simulators[name])  # against what was published since it last forgot
                assert audit.lost == [], name
                assert 0 < audit.delivered - before <= sum(map(len, simulators[name].log.values())), name
                delivered[name] = audit.delivered
                simulators[name].forget(100)
