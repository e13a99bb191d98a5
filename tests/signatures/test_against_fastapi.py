"""The same SQLAlchemy handlers give the same replies, and leave the same rows, as under FastAPI."""

import contextlib
import gc
import inspect
import sqlite3
from typing import Annotated

import fastapi
import httpx2
import pytest
from pydantic import BaseModel, Field, SecretStr
from sqlalchemy import ForeignKey, NullPool, create_engine, func, select
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import (
    DeclarativeBase,
    Mapped,
    Session,
    mapped_column,
    relationship,
    selectinload,
)

from tercet import Client, Depends, MCPServer

FAILED = "failed"

# SQLAlchemy leaves a coroutine behind when an async session is asked to load lazily.
pytestmark = pytest.mark.filterwarnings("ignore:coroutine 'Connection.cursor' was never awaited")


@pytest.fixture(autouse=True)
def collected():
    yield
    gc.collect()


class Base(DeclarativeBase):
    pass


class Author(Base):
    __tablename__ = "authors"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    token: Mapped[str] = mapped_column(default="hunter2")
    books: Mapped[list["Book"]] = relationship(back_populates="author")

    @property
    def initial(self):
        return self.name[:1]


class Book(Base):
    __tablename__ = "books"
    id: Mapped[int] = mapped_column(primary_key=True)
    title: Mapped[str]
    author_id: Mapped[int] = mapped_column(ForeignKey("authors.id"))
    author: Mapped[Author] = relationship(back_populates="books")


class Named(BaseModel):
    name: str = Field(min_length=2)


class Title(BaseModel, from_attributes=True):
    title: str


class AuthorOut(Named, from_attributes=True):
    id: int
    token: SecretStr
    initial: str = ""
    books: list[Title] = []


class BookOut(Title):
    author: Named = Field(serialization_alias="by")


class Tally(BaseModel):
    name: str
    count: int


TALLY = select(Author.name, func.count().label("count")).join(Book).group_by(Author.name)
EAGER = select(Author).options(selectinload(Author.books))


def lazy_relationship(db) -> AuthorOut:
    return db.get(Author, 1)


def many_to_one(db) -> list[BookOut]:
    return db.scalars(select(Book)).all()


def unread_result(db) -> list[AuthorOut]:
    return db.scalars(select(Author))


def objects_in_a_dict(db) -> dict[str, AuthorOut | None]:
    return {"found": db.get(Author, 1), "lost": db.get(Author, 9)}


def rows(db) -> list[Tally]:
    return db.execute(TALLY).all()


def mappings(db) -> list[Tally]:
    return db.execute(TALLY).mappings().all()


def rows_as_tuples(db) -> list[tuple[str, int]]:
    return db.execute(TALLY).all()


def flushed(db) -> AuthorOut:
    db.add(author := Author(name="Bram", books=[Book(title="Dracula")]))
    db.flush()
    return author


def committed_and_expired(db) -> AuthorOut:
    db.add(author := Author(name="Bram"))
    db.commit()
    return author


def raises_after_a_write(db) -> AuthorOut:
    flushed(db)
    raise LookupError


def unsendable_after_a_write(db) -> AuthorOut:
    db.add(author := Author(name="B"))
    db.flush()
    return author


def commit_fails(db) -> Named:
    db.add(Author(name="Jane"))
    return Named(name="Jane")


async def eager_relationship(db) -> list[AuthorOut]:
    return (await db.scalars(EAGER)).all()


async def async_lazy_relationship(db) -> AuthorOut:
    return await db.get(Author, 1)


async def async_rows(db) -> list[Tally]:
    return (await db.execute(TALLY)).all()


async def async_flushed(db) -> AuthorOut:
    db.add(author := Author(name="Bram", books=[Book(title="Dracula")]))
    await db.flush()
    return author


async def async_raises_after_a_write(db) -> AuthorOut:
    await async_flushed(db)
    raise LookupError


async def async_commit_fails(db) -> Named:
    return commit_fails(db)


SUCCEEDING = [
    *(lazy_relationship, many_to_one, unread_result, objects_in_a_dict, rows, mappings),
    *(
        rows_as_tuples,
        flushed,
        committed_and_expired,
        eager_relationship,
        async_rows,
        async_flushed,
    ),
]
FAILING = [
    *(raises_after_a_write, unsendable_after_a_write, commit_fails),
    *(async_lazy_relationship, async_raises_after_a_write, async_commit_fails),
]


class Library:
    """A database with one author and her book, and a handler's dependency on it."""

    def __init__(self, path):
        self.path = path
        self.engine = create_engine(f"sqlite:///{path}", poolclass=NullPool)
        Base.metadata.create_all(self.engine)
        with Session(self.engine) as session, session.begin():
            session.add(Author(name="Jane", books=[Book(title="Emma")]))

    def session(self):
        with Session(self.engine) as session:
            yield session
            session.commit()

    async def async_session(self):
        engine = create_async_engine(f"sqlite+aiosqlite:///{self.path}", poolclass=NullPool)
        async with AsyncSession(engine) as session, session.begin():
            yield session

    def serving(self, handler, depends):
        provider = self.async_session if inspect.iscoroutinefunction(handler) else self.session
        handler.__annotations__["db"] = Annotated[object, depends(provider)]
        return handler

    def contents(self):
        with contextlib.closing(sqlite3.connect(self.path)) as db:
            return list(db.iterdump())


async def from_tercet(library, handler):
    mcp = MCPServer("library")
    mcp.tool("it")(library.serving(handler, Depends))
    async with Client(mcp) as client:
        return await client.call_tool("it")


async def from_fastapi(library, handler):
    app = fastapi.FastAPI()
    # In this scope a dependency ends before the reply is sent, so a failed commit is reported.
    app.post("/")(library.serving(handler, lambda fn: fastapi.Depends(fn, scope="function")))
    transport = httpx2.ASGITransport(app, raise_app_exceptions=False)
    async with httpx2.AsyncClient(transport=transport, base_url="http://library") as client:
        reply = await client.post("/")
    return reply.json() if reply.is_success else FAILED


@pytest.mark.parametrize("handler", [*SUCCEEDING, *FAILING], ids=lambda fn: fn.__name__)
async def test_a_handler_replies_and_writes_as_it_does_under_fastapi(handler, tmp_path):
    ours, theirs = Library(tmp_path / "ours.db"), Library(tmp_path / "theirs.db")
    result, expected = await from_tercet(ours, handler), await from_fastapi(theirs, handler)
    content = result.structured_content
    assert (FAILED if result.is_error else content.get("result", content)) == expected
    assert result.is_error == (handler in FAILING)
    assert "hunter2" not in result.text
    assert ours.contents() == theirs.contents()


async def test_a_relationship_that_an_async_session_cannot_load_is_named(tmp_path):
    result = await from_tercet(Library(tmp_path / "db"), async_lazy_relationship)
    assert "result.books: reading it raised MissingGreenlet. Load it in the query" in result.text
