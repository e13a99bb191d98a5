"""Orders in SQLAlchemy: a transaction for each call, and a question before cancelling."""

import os
from collections.abc import Iterator
from typing import Annotated

from pydantic import BaseModel, Field
from sqlalchemy import ForeignKey, create_engine, select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship

from tercet import Depends, MCPServer, ToolError

engine = create_engine(os.environ.get("DATABASE_URL", "sqlite:///orders.db"))


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    customer: Mapped[str]
    card: Mapped[str] = mapped_column(default="on file")
    status: Mapped[str] = mapped_column(default="open")
    lines: Mapped[list["Line"]] = relationship()

    @property
    def cents(self) -> int:
        return sum(line.cents for line in self.lines)


class Line(Base):
    __tablename__ = "lines"
    id: Mapped[int] = mapped_column(primary_key=True)
    order_id: Mapped[int] = mapped_column(ForeignKey("orders.id"))
    product: Mapped[str]
    cents: Mapped[int]


class LineData(BaseModel):
    product: str
    cents: int = Field(gt=0)


class OrderData(BaseModel):
    id: int
    customer: str
    status: str
    cents: int
    lines: list[LineData]


def transaction() -> Iterator[Session]:
    """Commits if the call succeeds, and rolls back if it raises."""
    with Session(engine) as session, session.begin():
        yield session


Db = Annotated[Session, Depends(transaction)]

Base.metadata.create_all(engine)
mcp = MCPServer("orders")


@mcp.tool(idempotency_key=True)
def place_order(customer: str, lines: list[LineData], db: Db) -> OrderData:
    """Place an order for a customer."""
    order = Order(customer=customer, lines=[Line(**line.model_dump()) for line in lines])
    db.add(order)
    db.flush()  # gives it an id; the commit comes after the result is read
    return order


@mcp.tool(read_only=True)
def find_orders(customer: str, db: Db) -> list[OrderData]:
    """List a customer's orders."""
    return db.scalars(select(Order).where(Order.customer == customer))


@mcp.tool(confirm="Cancel order {order_id}?")
def cancel_order(order_id: int, db: Db) -> OrderData:
    """Cancel an open order."""
    order = db.get(Order, order_id, with_for_update=True)
    if order is None or order.status != "open":
        raise ToolError(f"There is no open order {order_id}. Look it up with find_orders.")
    order.status = "cancelled"
    return order


if __name__ == "__main__":
    mcp.run()
