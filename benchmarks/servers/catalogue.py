"""The 23 tools, the template and the prompt that every Python contender serves.

Three tools are timed. The rest give start-up and `tools/list` an ordinary server's weight.
"""

from dataclasses import dataclass
from datetime import date
from typing import Literal

Status = Literal["open", "pending", "closed"]


@dataclass
class Ticket:
    id: int
    title: str
    status: Status
    score: float
    tags: list[str]


@dataclass
class Customer:
    name: str
    email: str
    active: bool


@dataclass
class Comment:
    author: str
    body: str


TICKETS = [Ticket(n, f"Ticket {n}", "open", n + 0.5, ["billing", "email"]) for n in range(200)]
CUSTOMER = Customer("Example Ltd", "desk@example.com", True)


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def add_sync(a: int, b: int) -> int:
    """Add two numbers in a plain function."""
    return a + b


async def list_tickets(limit: int = 20) -> list[Ticket]:
    """List the newest tickets."""
    return TICKETS[:limit]


async def search_tickets(query: str, status: Status | None = None, limit: int = 20) -> list[Ticket]:
    """Find tickets by the words in their title.

    Args:
        query: The words to look for.
        status: Only tickets in this state.
        limit: The most tickets to return.
    """
    return [t for t in TICKETS if query in t.title and status in (None, t.status)][:limit]


async def get_ticket(ticket_id: int) -> Ticket:
    """Fetch one ticket."""
    return TICKETS[ticket_id]


async def create_ticket(title: str, tags: list[str], score: float = 0.5) -> Ticket:
    """Open a ticket.

    Args:
        title: One line that says what is wrong.
        tags: Labels used for routing.
        score: How urgent it is.
    """
    return Ticket(len(TICKETS), title, "open", score, tags)


async def set_status(ticket_id: int, status: Status) -> str:
    """Move a ticket to another state."""
    return f"{ticket_id} is {status}"


async def assign_ticket(ticket_id: int, agent: str, notify: bool = True) -> bool:
    """Give a ticket to an agent."""
    return notify


async def merge_tickets(target: int, sources: list[int]) -> int:
    """Fold duplicates into one ticket."""
    return len(sources)


async def tag_ticket(ticket_id: int, tags: list[str]) -> list[str]:
    """Add labels to a ticket."""
    return TICKETS[ticket_id].tags + tags


async def snooze_ticket(ticket_id: int, until: date) -> str:
    """Hide a ticket until a given day."""
    return f"{ticket_id} sleeps until {until}"


async def add_comment(ticket_id: int, comment: Comment) -> Comment:
    """Add a comment to a ticket."""
    return comment


async def list_comments(ticket_id: int, offset: int = 0) -> list[Comment]:
    """List the comments on a ticket."""
    return []


async def get_customer(email: str) -> Customer:
    """Fetch one customer."""
    return CUSTOMER


async def save_customer(customer: Customer) -> Customer:
    """Create or replace a customer."""
    return customer


async def find_customers(name: str, active: bool = True) -> list[Customer]:
    """Find customers by name.

    Args:
        name: Any part of the name.
        active: Leave out closed accounts.
    """
    return [CUSTOMER]


def count_tickets(since: date, until: date | None = None) -> int:
    """Count the tickets opened in a period."""
    return len(TICKETS)


def count_by_tag(status: Status = "open") -> dict[str, int]:
    """Count tickets under each label."""
    return {"billing": len(TICKETS)}


def mean_score(ticket_ids: list[int]) -> float:
    """Average the urgency of some tickets."""
    return sum(TICKETS[n].score for n in ticket_ids) / len(ticket_ids)


def render_reply(template: str, values: dict[str, str]) -> str:
    """Fill in a saved reply."""
    return template.format_map(values)


def export_tickets(kind: Literal["csv", "json"], columns: list[str] | None = None) -> str:
    """Name the file that an export goes to."""
    return f"tickets.{kind}"


def refund(order: str, amount: float, reason: str | None = None) -> bool:
    """Refund an order.

    Args:
        order: The order's reference.
        amount: How much, in the order's currency.
        reason: Shown to the customer.
    """
    return amount > 0


def list_queues() -> list[str]:
    """List the queues that tickets are routed to."""
    return ["billing", "email"]


async def ticket_title(ticket_id: int) -> str:
    """The title of one ticket."""
    return TICKETS[ticket_id].title


async def triage(ticket_id: int) -> str:
    """Ask for a ticket to be classified."""
    return f"Classify ticket {ticket_id}."


TOOLS = [
    add,
    add_sync,
    list_tickets,
    search_tickets,
    get_ticket,
    create_ticket,
    set_status,
    assign_ticket,
    merge_tickets,
    tag_ticket,
    snooze_ticket,
    add_comment,
    list_comments,
    get_customer,
    save_customer,
    find_customers,
    count_tickets,
    count_by_tag,
    mean_score,
    render_reply,
    export_tickets,
    refund,
    list_queues,
]
TEMPLATES = {"tickets://{ticket_id}": ticket_title}
