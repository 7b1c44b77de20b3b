"""`feedline check --live`: tries Kafka, the registry and each provider's keys. It writes nothing anywhere."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from feedline.config.deployment import Deployment
from feedline.config.settings import DeploymentSettings
from feedline.config.unit import Unit
from feedline.connectors.context import Context
from feedline.connectors.contract import Connector, DeadLetter, Entry, Record
from feedline.errors import Fatal, FeedlineError, Retry
from feedline.jsontext import dump
from feedline.kafka import topics
from feedline.kafka.cluster import Cluster
from feedline.processors.settings import Processor
from feedline.processors.wiring import NotYet, Wiring
from feedline.records import RecordType
from feedline.records.decoder import Decoder
from feedline.records.encoder import Encoder
from feedline.secrecy import printable, public_url, redact
from feedline.times import Clock

SAMPLE_SECONDS = 20
_ITEMS = 200  # looked at for empty columns
_WIDTH, _RAW_WIDTH = 200, 2000


@dataclass
class Finding:
    subject: str
    ok: bool
    summary: str
    details: list[str] = field(default_factory=list)


def check_live(deployment: Deployment, settings: DeploymentSettings, units: Mapping[str, Unit]) -> bool:
    """Prints what it finds, and returns whether all is well."""

    async def check() -> bool:
        servers = asyncio.create_task(asyncio.to_thread(lambda: list(_servers(deployment, settings, units))))
        providers = [asyncio.create_task(sample(unit, Clock())) for unit in units.values() if unit.kind == "connector"]
        verdicts = list(map(_print, await servers))
        return all(verdicts + [_print(await provider) for provider in providers])

    return asyncio.run(check())


async def sample(unit: Unit, clock: Clock) -> Finding:
    connector = cast(Connector, unit.settings)
    async with Context(unit.name, clock, allow_http=connector.allow_http, ca_file=connector.ca_file) as context:
        try:
            async with asyncio.timeout(SAMPLE_SECONDS):
                entries = await connector.sample(context)
        except FeedlineError as error:
            return Finding(unit.name, False, str(error))
        except TimeoutError:
            if context.last_life is None:
                return Finding(unit.name, False, f"{public_url(connector.url)} did not answer; check url")
            entries = []
    return _judge(unit, connector, entries)


def _judge(unit: Unit, connector: Connector, entries: Sequence[Entry]) -> Finding:
    records = [entry for entry in entries if isinstance(entry, Record)]
    letters = [entry for entry in entries if isinstance(entry, DeadLetter)]
    finding = Finding(unit.name, True, "the provider answers, but has no item to show just now")
    for name, output in connector.outputs().items():
        if items := [record for record in records if record.output == name and record.raw is not None]:
            finding.summary = "the provider answers"
            finding.details += _as_recorded(unit.outputs[name], output.type, items[:_ITEMS])
    if letters:
        finding.ok = bool(records)
        finding.summary = f"{len(letters)} of {len(letters) + len(records)} items would be dead letters"
        payload = _cut(letters[0].payload.decode(errors="replace"), _RAW_WIDTH)
        finding.details.append(f"{letters[0].reason}: {payload}")
    return finding


def _as_recorded(topic: str, kind: RecordType, items: Sequence[Record]) -> Iterator[str]:
    """Through the real encoder, so that what is shown is what a consumer would read."""
    encoder, decoder = Encoder(kind, 0), Decoder(kind.schema())
    rows = list(map(decoder.decode, encoder.encode([item.item for item in items], [item.raw or b"" for item in items])))
    item, row = min(zip(items, rows, strict=True), key=lambda pair: list(pair[1].values()).count(None))
    width = max(map(len, row))
    yield f"{topic} would get, under the key {_cut(item.key, _WIDTH)}:"
    for column in kind.columns:
        yield f"  {column.name:{width}}  {_cut(dump(row[column.name]).decode(), _WIDTH)}"
    yield f"  {'raw':{width}}  {_cut(row['raw'], _RAW_WIDTH)}"
    if empty := [column.name for column in kind.columns if all(row[column.name] is None for row in rows)]:
        yield f"empty in every item ({len(rows)} sampled): {', '.join(empty)}"
    if encoder.misfits:
        yield f"left empty where the value has another type than the column: {', '.join(encoder.misfits)}"


def _servers(deployment: Deployment, settings: DeploymentSettings, units: Mapping[str, Unit]) -> Iterator[Finding]:
    try:
        cluster = deployment.cluster()
    except Fatal:
        if settings.kafka.bootstrap_servers:
            raise
        yield Finding("Kafka and the registry", True, "embedded and not running, so not tried")
        return
    status = cluster.names.status()
    kafka = _try("Kafka", lambda: topics.describe(cluster, status), f"{cluster.settings.bootstrap_servers} answers")
    yield kafka
    registry = _try("the registry", cluster.registry.probe, "it answers")
    yield registry
    for unit in units.values() if kafka.ok and registry.ok else ():
        if unit.kind == "processor":
            yield _inputs(cluster, unit)


def _inputs(cluster: Cluster, unit: Unit) -> Finding:
    try:
        Wiring(cluster, unit.name, cast(Processor, unit.settings))
    except NotYet as absence:
        return Finding(unit.name, True, f"not tried: {absence}")
    except FeedlineError as error:
        return Finding(unit.name, False, str(error))
    return Finding(unit.name, True, "it fits its input as Kafka has it")


def _try(subject: str, call: Callable[[], Any], success: str) -> Finding:
    try:
        call()
    except (Retry, Fatal) as error:
        return Finding(subject, False, str(error))
    return Finding(subject, True, success)


def _print(finding: Finding) -> bool:
    heading = f"{'ok' if finding.ok else 'FAILED':8}{finding.subject}: {finding.summary}"
    for line in [heading, *(" " * 8 + detail for detail in finding.details)]:
        print(printable(redact(line)), flush=True)
    return finding.ok


def _cut(text: str, width: int) -> str:
    text = redact(text)  # first, or half of a secret could be left
    return text if len(text) <= width else text[:width] + "…"
