"""The few calls that feedline makes to a schema registry with Confluent's API.

confluent-kafka's own client would add half a second and 25 MB to the start of every process.
"""

import base64
import http.client
import json
import ssl
import time
import urllib.request
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import quote

from yarl import URL

from feedline.errors import Fatal, Retry
from feedline.kafka.settings import RegistrySettings
from feedline.proxies import proxy_for
from feedline.secrecy import conceal, public_url

TIMEOUT = 10


class Refused(Fatal):
    """The registry understood, and will not."""


class Incompatible(Refused):
    """A schema cannot follow those that its subject has."""


@dataclass(frozen=True)
class Schema:
    id: int
    text: str
    references: list[dict[str, Any]] = field(default_factory=list)


class Registry:
    def __init__(self, settings: RegistrySettings) -> None:
        self._settings = settings
        self._url = (settings.url or "").rstrip("/")

    def probe(self) -> None:
        """Reads something that every registry has."""
        if not isinstance(self._call("GET", "/schemas/types"), list):
            raise self._not_a_registry()

    def register(self, topic: str, text: str, references: list[dict[str, Any]] = []) -> int:
        """The id of a schema for a topic's values. One that is already there needs no right to write."""
        body = {"schema": text} | ({"references": references} if references else {})
        if found := self._call("POST", _path(topic), body):
            return int(found["id"])
        # Some registries match the exact text, and one that was registered by hand may be laid out otherwise.
        for schema in self.versions(topic):
            if (json.loads(schema.text), schema.references) == (json.loads(text), references):
                return schema.id
        for pause in (0.1, 0.5):
            with suppress(Incompatible):  # Apicurio also answers 409 to the loser of a race to make the subject
                return self._add(topic, body)
            time.sleep(pause)
        return self._add(topic, body)

    def evolve(self, topic: str, schema: dict[str, Any]) -> int:
        """Registers one of our schemas. No column may change its type, whatever the registry would allow."""
        types = {column["name"]: column["type"] for column in schema["fields"]}
        for version in self.versions(topic):  # all of them: a column that went may come back
            earlier = json.loads(version.text)
            for column in earlier.get("fields", ()) if isinstance(earlier, dict) else ():
                if types.get(column["name"], column["type"]) != column["type"]:
                    raise Incompatible(
                        f"the column {column['name']} of {topic} has another type than before, which would break its"
                        " readers; give the new type a new column name, or write to a new topic"
                    )
        return self.register(topic, json.dumps(schema, separators=(",", ":")))

    def latest(self, topic: str) -> Schema | None:
        return _avro(self._call("GET", f"{_path(topic)}/versions/latest"))

    def versions(self, topic: str) -> list[Schema]:
        """Oldest first."""
        numbers = sorted(self._call("GET", f"{_path(topic)}/versions") or ())
        return [found for n in numbers if (found := _avro(self._call("GET", f"{_path(topic)}/versions/{n}")))]

    def by_id(self, schema_id: int) -> Schema | None:
        found = self._call("GET", f"/schemas/ids/{schema_id}") if 0 <= schema_id < 2**31 else None
        return _avro(found and found | {"id": schema_id})

    def forget(self, topic: str) -> None:
        self._call("DELETE", _path(topic))

    def whole(self, schema: Schema) -> Any:
        """The schema as JSON values, with each schema that it refers to written in at its first use."""
        return self._inline(json.loads(schema.text), schema, set())

    def _add(self, topic: str, body: dict[str, Any]) -> int:
        if not (added := self._call("POST", f"{_path(topic)}/versions", body)):
            raise self._not_a_registry()
        return int(added["id"])

    def _not_a_registry(self) -> Fatal:
        return Fatal(f"{public_url(self._url)} is not a schema registry; check url under [registry]")

    def _inline(self, node: Any, within: Schema, done: set[str]) -> Any:
        if isinstance(node, list):
            return [self._inline(part, within, done) for part in node]
        if isinstance(node, dict):
            typed = ("type", "fields", "items", "values")
            return {key: self._inline(part, within, done) if key in typed else part for key, part in node.items()}
        for reference in within.references:
            name = reference["name"]
            if node in (name, name.rpartition(".")[2]) and name not in done:
                done.add(name)
                path = f"/subjects/{quote(reference['subject'], safe='')}/versions/{reference['version']}"
                if referred := _avro(self._call("GET", path)):
                    return self._inline(json.loads(referred.text), referred, done)
        return node

    @cached_property
    def _tls(self) -> ssl.SSLContext | None:
        try:
            return ssl.create_default_context(cafile=self._settings.ca_file) if self._settings.has_tls else None
        except OSError as error:
            raise Fatal(f"ca_file under [registry] cannot be used ({error}); name a file of PEM certificates") from None

    def _call(self, method: str, path: str, body: Any = None) -> Any:
        """None for 404."""
        headers = {"Content-Type": "application/vnd.schemaregistry.v1+json", "User-Agent": "feedline"}
        request = urllib.request.Request(self._url + path, body and json.dumps(body).encode(), headers, method=method)
        if password := self._settings.password:
            pair = f"{self._settings.username}:{password.get_secret_value()}"
            request.add_unredirected_header(
                "Authorization", "Basic " + conceal(base64.b64encode(pair.encode()).decode())
            )
        where = f"the registry at {public_url(self._url)}"
        opener = urllib.request.OpenerDirector()
        if proxy := proxy_for(URL(self._url)):
            where += f", through the proxy in {request.type.upper()}_PROXY,"
            address = f"{proxy.scheme}://{proxy.raw_authority}"  # str() drops a port of 80, and urllib would take 443
            opener.add_handler(urllib.request.ProxyHandler({request.type: address}))
        opener.add_handler(urllib.request.UnknownHandler())
        opener.add_handler(
            urllib.request.HTTPSHandler(context=self._tls) if self._tls else urllib.request.HTTPHandler()
        )
        try:
            with opener.open(request, timeout=TIMEOUT) as answer:
                status, said = answer.status, answer.read()
            if status == 200:
                return json.loads(said)
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", error)
            raise Retry(f"{where} did not answer ({cause}); check that it is up") from None
        if status == 404:
            return None
        refusal = f"{where} answered {status} to {method} {path} ({said[:300].decode(errors='replace')})"
        if status == 409:
            raise Incompatible(f"{refusal}; undo the change to the columns, or write to a new topic")
        if status == 401:
            raise Fatal(f"{refusal}; check username and password under [registry]")
        if status >= 500 or status in (407, 408, 429):
            raise Retry(refusal)
        if status in (403, 422):
            raise Refused(f"{refusal}; ask for the rights, or the subjects, that `feedline requirements` prints")
        raise Fatal(f"{refusal}; check url under [registry]")


def subject(topic: str) -> str:
    return f"{topic}-value"


def _path(topic: str) -> str:
    return f"/subjects/{subject(topic)}"


def _avro(found: dict[str, Any] | None) -> Schema | None:
    if not found or (found.get("schemaType") or "AVRO") != "AVRO":
        return None
    return Schema(found["id"], found["schema"], found.get("references") or [])
