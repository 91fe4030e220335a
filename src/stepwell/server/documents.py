"""Assistants, their versions, and crons: JSON documents with an owner."""

import json
from typing import Any, NamedTuple

from stepwell.server.auth import Identity
from stepwell.server.database import Database, Sql
from stepwell.server.errors import not_found

_SELECT = "SELECT id, owner, body FROM stepwell_api_documents WHERE kind = ?"


class Document(NamedTuple):
    owner: str
    body: dict[str, Any]


class Documents:
    def __init__(self, database: Database, kind: str) -> None:
        self._database, self._kind = database, kind

    def _where(self, sql: Sql, condition: str, *values: str) -> list[Document]:
        found = sql(_SELECT + condition, self._kind, *values)
        unseal = self._database.unseal
        return [Document(owner, json.loads(unseal(key, body))) for key, owner, body in found]

    def find(self, sql: Sql, key: str) -> Document | None:
        return next(iter(self._where(sql, " AND id = ?", key)), None)

    def get(self, sql: Sql, key: str, who: Identity) -> Document:
        found = self.find(sql, key)
        if found is None or not who.sees(found.owner):
            raise not_found(self._kind, key)
        return found

    def lock(self, sql: Sql, key: str, who: Identity) -> Document:
        touch = "UPDATE stepwell_api_documents SET owner = owner WHERE kind = ? AND id = ?"
        sql(touch, self._kind, key)
        return self.get(sql, key, who)

    def seen_by(self, sql: Sql, who: Identity) -> list[dict[str, Any]]:
        found = self._where(sql, *(("",) if who.sees_all else (" AND owner = ?", who.name)))
        return [one.body for one in found]

    def under(self, sql: Sql, parent: str) -> list[dict[str, Any]]:
        return [one.body for one in self._where(sql, " AND parent = ?", parent)]

    def add(self, sql: Sql, key: str, document: Document, parent: str = "") -> bool:
        """False if the id is in use."""
        body = self._database.seal(key, json.dumps(document.body))
        statement = "INSERT INTO stepwell_api_documents VALUES (?, ?, ?, ?, ?)"
        values = self._kind, key, document.owner, parent, body
        return bool(sql(f"{statement} ON CONFLICT DO NOTHING RETURNING 1", *values))

    def replace(self, sql: Sql, key: str, body: dict[str, Any]) -> None:
        statement = "UPDATE stepwell_api_documents SET body = ? WHERE kind = ? AND id = ?"
        sql(statement, self._database.seal(key, json.dumps(body)), self._kind, key)

    def delete(self, sql: Sql, key: str) -> None:
        sql("DELETE FROM stepwell_api_documents WHERE kind = ? AND id = ?", self._kind, key)

    def delete_under(self, sql: Sql, parent: str) -> None:
        sql("DELETE FROM stepwell_api_documents WHERE kind = ? AND parent = ?", self._kind, parent)
