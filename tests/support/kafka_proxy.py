"""A loopback proxy in front of plaintext brokers, which can leave a commit's outcome unknown, or split it."""

import asyncio
import socket
import struct
import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field

from tests.support.markers import commit_on

PRODUCE, LIST_OFFSETS, ADD_PARTITIONS, END_TXN = 0, 2, 24, 26
FENCED = 47
HOST = "127.0.0.1"


@dataclass
class Trap:
    """What happens to one EndTxn request.

    "drop request" and "drop answer" also close the client's connection. "hold" does too, but keeps the request, to
    deliver it on `release`. "reset" is "hold" with a TCP reset, and "stall" is "hold" with the client left waiting.

    "split" commits only those of the transaction's partitions that `choose` returns, and tells the client that it is
    fenced. It waits for a transaction of which any are chosen.
    """

    action: str
    choose: Callable = list  # from a sorted list of (topic, partition)
    chosen: list = field(default_factory=list)
    sprung: Future = field(default_factory=Future)  # gives the transactional id
    wrote_again: Future = field(default_factory=Future)  # that id has produced since
    release: Future = field(default_factory=Future)
    delivered: Future = field(default_factory=Future)


class KafkaProxy:
    """A context manager with a thread of its own. Brokers' answers are rewritten to name its ports."""

    def __init__(self, bootstrap_servers):
        ports = [int(server.rpartition(":")[2]) for server in bootstrap_servers.split(",")]
        self._listeners = {port: socket.create_server((HOST, 0)) for port in ports}
        ours = {port: listener.getsockname()[1] for port, listener in self._listeners.items()}
        self._rewrites = [(_address(theirs), _address(own)) for theirs, own in ours.items()]
        self.bootstrap_servers = ",".join(f"{HOST}:{port}" for port in ours.values())
        self.commits = 0
        self.last_commit = None
        """Its transactional id, and the port of its coordinator."""
        self.cut_off = set()
        """Kinds of request, by API key, that lose their connection."""
        self.forgets = False
        """Whether to keep a transaction's partitions from the coordinator, which then never ends it there."""
        self._armed, self._holding = [], []
        self._partitions = defaultdict(set)  # of each open transaction, by its id, producer and epoch
        self._closed = Future()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._closed.set_result(None)
        self._thread.join()

    def trap(self, action, choose=list):
        """Arms a trap for the next commit. Cancel its `sprung` to disarm it."""
        self._armed.append(trap := Trap(action, choose))
        return trap

    async def _serve(self):
        connections = set()

        def accept(port):
            def connected(reader, writer):
                connections.add(task := asyncio.create_task(self._relay(port, reader, writer)))
                task.add_done_callback(connections.discard)

            return connected

        servers = [await asyncio.start_server(accept(port), sock=sock) for port, sock in self._listeners.items()]
        await asyncio.wrap_future(self._closed)
        for server in servers:
            server.close()

    async def _relay(self, port, from_client, client):
        broker = answers = None
        try:
            with suppress(OSError, asyncio.IncompleteReadError):
                from_broker, broker = await asyncio.open_connection(HOST, port)
                answers = asyncio.create_task(self._pass_answers(from_broker, client))
                while not (trap := self._inspect(request := await _frame(from_client), port)):
                    if self.forgets and _parts(request)[0] == ADD_PARTITIONS:
                        client.write(_partitions_added(request))
                    else:
                        broker.write(request)
                        await broker.drain()
                answers.cancel()
                await asyncio.wait([answers])
                await self._spring(trap, request, client, from_broker, broker)
        finally:
            client.close()
            if broker:
                answers.cancel()
                broker.close()

    async def _pass_answers(self, from_broker, client):
        with suppress(OSError, asyncio.IncompleteReadError):
            while True:
                answer = await _frame(from_broker)
                for theirs, ours in self._rewrites:
                    answer = answer.replace(theirs, ours)
                client.write(answer)
                await client.drain()
        client.close()

    def _inspect(self, request, port):
        """Returns the trap that this request springs, if any."""
        api, version, body = _parts(request)
        if api in self.cut_off:
            return Trap("drop request")
        if api == PRODUCE:
            for trap in self._holding:
                if not trap.wrote_again.done() and trap.sprung.result().encode() in body[:300]:
                    trap.wrote_again.set_result(None)
        if api not in (ADD_PARTITIONS, END_TXN):
            return None
        assert version < 3, "later versions encode the transactional id otherwise"
        id_, producer, rest = _transaction(body)
        if api == ADD_PARTITIONS:
            self._partitions[id_, producer].update(_places(rest))
            return None
        self.commits, self.last_commit = self.commits + 1, (id_, port)
        places, is_commit = sorted(self._partitions.pop((id_, producer), ())), rest[0]
        for trap in list(self._armed):
            trap.chosen = trap.choose(places)
            if trap.action != "split" or (is_commit and trap.chosen):
                self._armed.remove(trap)
                if trap.sprung.set_running_or_notify_cancel():
                    trap.sprung.set_result(id_)
                    return trap
        return None

    async def _spring(self, trap, request, client, from_broker, broker):
        if trap.action == "drop request":
            return
        if trap.action == "split":
            _, producer, _ = _transaction(_parts(request)[2])
            written = [await commit_on(HOST, self._listeners, producer, *place) for place in trap.chosen]
            trap.delivered.set_result(any(written))
            client.write(struct.pack(">i4sih", 10, request[8:12], 0, FENCED))
            return
        if trap.action == "reset":
            client.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        if trap.action in ("hold", "reset"):
            client.close()
        if trap.action != "drop answer":
            self._holding.append(trap)
            await asyncio.wrap_future(trap.release)
            self._holding.remove(trap)
        broker.write(request)
        await _frame(from_broker)
        trap.delivered.set_result(None)


async def _frame(reader):
    size = await reader.readexactly(4)
    return size + await reader.readexactly(int.from_bytes(size))


def _parts(request):
    api, version, _, client_id_size = struct.unpack_from(">hhih", request, 4)
    return api, version, request[14 + max(client_id_size, 0) :]


def _text(data):
    end = 2 + int.from_bytes(data[:2])
    return data[2:end].decode(), data[end:]


def _transaction(body):
    """The transactional id, the producer's id and epoch, and the rest."""
    id_, rest = _text(body)
    return id_, rest[:10], rest[10:]


def _places(topics):
    rest = topics[4:]
    while rest:
        topic, rest = _text(rest)
        count = int.from_bytes(rest[:4])
        yield from ((topic, partition) for partition in struct.unpack_from(f">{count}i", rest, 4))
        rest = rest[4 + 4 * count :]


def _partitions_added(request):
    places = list(_places(_transaction(_parts(request)[2])[2]))
    results = (len(topic).to_bytes(2) + topic.encode() + struct.pack(">iih", 1, number, 0) for topic, number in places)
    answer = request[8:12] + struct.pack(">ii", 0, len(places)) + b"".join(results)
    return len(answer).to_bytes(4) + answer


def _address(port):
    return HOST.encode() + port.to_bytes(4)
