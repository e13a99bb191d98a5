"""A lending library's HTTP API. It is plain FastAPI, and knows nothing of MCP."""

from typing import Annotated

from fastapi import FastAPI, HTTPException, Path, Query
from pydantic import BaseModel, Field

app = FastAPI(title="Library")

SUBJECTS = ("astronomy", "botany", "cooking", "history")
BookId = Annotated[int, Path(description="The book's id, from list_books.")]


class Book(BaseModel):
    id: int
    title: str
    subject: str
    borrower: str | None = None


class Loan(BaseModel):
    member: str = Field(description="Who is borrowing the book.")


BOOKS = {
    number: Book(id=number, title=f"Notes on {subject}, volume {number}", subject=subject)
    for number, subject in enumerate(SUBJECTS * 500, 1)
}


@app.get("/books")
def list_books(
    subject: Annotated[str | None, Query(description="Only those on this subject.")] = None,
) -> list[Book]:
    """List the books in the catalogue, and who has borrowed each."""
    return [book for book in BOOKS.values() if subject in (None, book.subject)]


@app.get("/books/{book_id}")
def get_book(book_id: BookId) -> Book:
    """Give one book's title, subject and borrower."""
    if book_id not in BOOKS:
        raise HTTPException(404, f"There is no book {book_id}.")
    return BOOKS[book_id]


@app.put("/books/{book_id}/loan")
def lend_book(book_id: BookId, loan: Loan) -> Book:
    """Lend a book to a member, unless somebody else has it."""
    book = get_book(book_id)
    if book.borrower not in (None, loan.member):
        raise HTTPException(409, f"{book.borrower} has this book.")
    book.borrower = loan.member
    return book


@app.delete("/books/{book_id}/loan")
def return_book(book_id: BookId) -> Book:
    """End a loan, when the book is brought back."""
    book = get_book(book_id)
    book.borrower = None
    return book
