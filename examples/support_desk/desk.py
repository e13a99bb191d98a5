"""The support desk's records, and the SQLite database that holds them. No MCP here."""

import asyncio
import sqlite3
from contextlib import closing
from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, convert

Id = Annotated[int, Meta(ge=1, le=999_999_999)]
Status = Literal["open", "pending", "closed"]
Priority = Literal["low", "normal", "high", "urgent"]


@dataclass
class Customer:
    id: int
    name: str
    email: str
    plan: str


@dataclass
class Reply:
    id: int
    ticket_id: int
    author: str
    body: str
    sent_at: datetime


@dataclass
class TicketSummary:
    id: int
    subject: str
    status: Status
    priority: Priority
    customer: str


@dataclass
class Ticket(TicketSummary):
    customer_id: int
    team: str
    body: str
    escalations: int
    replies: list[Reply]


@dataclass
class TicketFilter:
    status: Annotated[Status | None, "A pending ticket is waiting for the customer."] = None
    priority: Annotated[Priority | None, "Only tickets of exactly this priority."] = None
    customer_id: Annotated[Id | None, "Only this customer's tickets."] = None
    text: Annotated[str | None, "A word or phrase in the subject or the body."] = None


@dataclass
class Matches:
    tickets: list[TicketSummary]
    total: int


# Every query reads tickets through this, so none can reach another team's.
VISIBLE = """
    WITH visible AS (
        SELECT tickets.*, customers.name AS customer
        FROM tickets JOIN customers ON customers.id = customer_id
        WHERE :team IS NULL OR team = :team
    )
"""


def create(database: Path) -> None:
    """Make the database if it is new."""
    with closing(sqlite3.connect(database, timeout=30)) as connection:
        connection.executescript(Path(__file__).with_name("starter.sql").read_text("utf-8"))


@dataclass
class Desk:
    """The database as one agent sees it. With `team=None` that is all of it."""

    database: Path
    agent: str
    team: str | None

    async def customer(self, customer_id: int) -> Customer | None:
        rows = await self._query(
            "SELECT * FROM customers WHERE id = :id AND id IN (SELECT customer_id FROM visible)",
            id=customer_id,
        )
        return convert(rows[0], Customer) if rows else None

    async def ticket(self, ticket_id: int) -> Ticket | None:
        rows = await self._query("SELECT * FROM visible WHERE id = :id", id=ticket_id)
        if not rows:
            return None
        replies = await self._query(
            "SELECT * FROM replies WHERE ticket_id = :id ORDER BY id", id=ticket_id
        )
        return convert({**rows[0], "replies": replies}, Ticket)

    async def find(self, filter: TicketFilter, limit: int) -> Matches:
        rows = await self._query(
            """
            SELECT *, count(*) OVER () AS total FROM visible
            WHERE (:status IS NULL OR status = :status)
              AND (:priority IS NULL OR priority = :priority)
              AND (:customer_id IS NULL OR customer_id = :customer_id)
              AND (:text IS NULL OR instr(casefold(subject || ' ' || body), casefold(:text)))
            ORDER BY instr('urgent high normal low', priority), id
            LIMIT :limit
            """,
            **asdict(filter),
            limit=limit,
        )
        return Matches(convert(rows, list[TicketSummary]), rows[0]["total"] if rows else 0)

    async def unclosed_ids(self) -> list[int]:
        rows = await self._query("SELECT id FROM visible WHERE status != 'closed' ORDER BY id")
        return [row["id"] for row in rows]

    async def reply(self, ticket: Ticket, body: str) -> Reply:
        rows = await self._query(
            "INSERT INTO replies (ticket_id, author, body) VALUES (:id, :agent, :body) RETURNING *",
            id=ticket.id,
            agent=self.agent,
            body=body,
        )
        return convert(rows[0], Reply)

    async def escalate(self, ticket: Ticket) -> None:
        await self._query(
            """
            UPDATE tickets SET status = 'open', priority = 'urgent', escalations = escalations + 1
            WHERE id = :id
            """,
            id=ticket.id,
        )

    async def close(self, ticket: Ticket) -> None:
        await self._query("UPDATE tickets SET status = 'closed' WHERE id = :id", id=ticket.id)

    async def _query(self, sql: str, **values: object) -> list[dict[str, Any]]:
        def run() -> list[dict[str, Any]]:
            with closing(sqlite3.connect(self.database, timeout=30, isolation_level=None)) as db:
                db.row_factory = sqlite3.Row
                # SQLite's own lower() knows only ASCII.
                db.create_function("casefold", 1, lambda text: text and text.casefold())
                return [
                    dict(row) for row in db.execute(VISIBLE + sql, values | {"team": self.team})
                ]

        return await asyncio.to_thread(run)
