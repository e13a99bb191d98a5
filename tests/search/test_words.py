"""Ranking by words."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tercet import Client
from tests.search.support import Described, search, search_once, searched


def schema(**properties):
    return {"type": "object", "properties": properties}


TOOLS = [
    Described("getHTTPStatus"),
    Described("listPullRequests", "Those on GitHub."),
    Described("create_invoice", "Bills a customer."),
    Described("email_customer", "Sends an email, which may have an invoice attached."),
    Described("turn_on"),
    Described("turn_off"),
    Described("get_album"),
    Described("get_albums"),
    Described("op1", title="Rotate the keys"),
    Described("op2", inputSchema=schema(postCode={"description": "Where to deliver."})),
    Described("op3", inputSchema=schema(unit={"enum": ["celsius", 3, None]})),
    Described("odd", None, inputSchema=schema(a=True, b={"description": 7}), annotations=[]),
    Described("french", "Crée un événement."),
    Described("german", "Zeigt alle Rechnungen einer Straße."),
    Described("russian", "Удаляет пользователя."),
    Described("chinese", "查询城市的天气预报"),
    Described("japanese", "カレンダーに予定を追加します"),
    Described("korean", "주문을 취소합니다"),
    Described("hindi", "किताब खोजें"),
    Described("thai", "ตรวจสอบยอดเงิน"),
]


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("http status", "getHTTPStatus"),
        ("gethttpstatus", "getHTTPStatus"),
        ("listing a pull request", "listPullRequests"),
        ("github", "listPullRequests"),
        ("invoices", "create_invoice"),
        ("billing", "create_invoice"),
        ("turn it on", "turn_on"),
        ("turn it off", "turn_off"),
        ("album", "get_album"),
        ("albums", "get_albums"),
        (" turn_off ", "turn_off"),
        ("key rotation", "op1"),
        ("post code", "op2"),
        ("delivering", "op2"),
        ("CELSIUS", "op3"),
        ("odd", "odd"),
        ("evenement", "french"),
        ("e\u0301ve\u0301nement", "french"),
        ("Rechnung", "german"),
        ("STRASSE", "german"),
        ("пользователи", "russian"),
        ("明天天气", "chinese"),
        ("予定", "japanese"),
        ("주문 취소", "korean"),
        ("किताब", "hindi"),
        ("ยอดเงิน", "thai"),
        ("\uff47\uff49\uff54\uff48\uff55\uff42", "listPullRequests"),
        ('NOT "invoice* OR (name:^', "create_invoice"),
        ("invoice'); DROP TABLE tools; --\x00", "create_invoice"),
    ],
)
async def test_the_best_tool_comes_first(query, best):
    assert (await search_once(searched(TOOLS), query))[0] == best


@pytest.mark.parametrize("query", ["", " ", "*", "zebra", "what is the", "🙂"])
async def test_a_query_that_matches_nothing_finds_nothing(query):
    assert await search_once(searched(TOOLS), query) == []


async def test_a_word_that_every_tool_has_still_finds_them():
    assert await search_once(searched({"b": "A ticket.", "c": "A ticket."}), "ticket") == ["b", "c"]


@settings(max_examples=60)
@given(st.lists(st.text(), max_size=40), st.text(), st.integers(1, 50))
async def test_any_text_is_searched_and_a_limit_only_cuts_the_order(texts, query, limit):
    tools = {f"t{n}": f"shared {text}" for n, text in enumerate(texts)}
    async with Client(searched(tools)) as client:
        every = await search(client, f"{query} shared", limit=1000)
        assert sorted(every) == sorted(tools)
        assert await search(client, f"{query} shared", limit=limit) == every[:limit]
