"""Every kind of target, and servers that are unkind to a page."""

import json
import shutil
import sys

from playwright.sync_api import expect

from tests.support import ROOT, TERCET, node_module, output_of, program, serving
from tests.workbench import markup
from tests.workbench.browsing import call, copied, field, model, pick, press, result, tab, visit
from tests.workbench.conftest import SHOWCASE
from tests.workbench.markup import HTML

MANY = """
from tercet import MCPServer, ToolSearch

mcp = MCPServer("many")
for number in range(1000):
    def echo(text: str, number: int = number) -> str:
        return f"{number} {text}"
    mcp.tool(name=f"tool_{number}", description=f"Repeat the text for desk {number}.")(echo)
"""

# Measured in the page's own CPU time, which other work on the machine does not stretch.
MAX_BUSY_SECONDS = 3


def test_markup_from_a_server_is_only_ever_text(page, dev):
    workbench = dev("--", sys.executable, markup.__file__)
    visit(page, workbench)

    def assert_inert(place):
        expect(place).to_contain_text(HTML)
        assert page.evaluate("window.ran") is None
        assert page.locator("#planted, body script, [onerror], [onclick], iframe").count() == 0
        assert page.locator("a[href]:not([href^='#'])").count() == 0

    assert_inert(page.locator("#about"))
    call(page, HTML)
    assert_inert(result(page))
    assert_inert(model(page, "result"))
    expect(result(page).locator("img")).to_have_js_property("naturalWidth", 9)
    expect(page.locator(".description")).to_contain_text("\\u{202e}\\u{e0041}")
    expect(model(page, "definition")).to_contain_text("Nothing")
    field(page, "__proto__").first.fill("kept")
    assert '{"__proto__":"kept"}' in copied(page, "Copy as command")
    for name in ("odd", "circular", "fail"):
        call(page, name)
        assert_inert(result(page))
    call(page, "ask")
    assert_inert(page.get_by_role("dialog"))
    press(page, "Accept")
    assert_inert(result(page))
    pick(page, "page://html")
    press(page, "Read")
    assert_inert(result(page))
    pick(page, "prompt")
    assert_inert(page.get_by_role("group", name="Suggestions").first)
    press(page, "Expand")
    assert_inert(result(page))
    assert_inert(page.locator("#wire"))
    tab(page, "Stderr")
    assert_inert(page.locator("#stderr"))
    assert len(page.context.pages) == 1
    assert "\x1b" not in workbench.log
    assert "For hosts" not in workbench.log


def test_the_context_bar_leaves_out_the_tools_behind_a_search(page, dev, tmp_path):
    searched = '"many", extensions=[ToolSearch(keep=["tool_7"])]'
    (tmp_path / "many.py").write_text(MANY.replace('"many"', searched).replace("1000", "20"))
    report = json.loads(output_of(*TERCET, "check", tmp_path / "many.py", "--json"))["cost"]
    visit(page, dev("many:mcp"))
    expect(page.locator(".row")).to_have_count(23)
    expect(page.locator("#context")).to_contain_text(f"~{report['estimatedTokens']} tokens")


def test_a_thousand_tools_stay_responsive(page, dev, tmp_path):
    (tmp_path / "many.py").write_text(MANY)
    visit(page, dev("many:mcp"))
    expect(page.locator(".row")).to_have_count(1000)
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})
    page.keyboard.press("/")
    page.keyboard.type("tool_987\n")
    expect(field(page, "text")).to_be_focused()
    page.keyboard.type("hello\n")
    expect(result(page)).to_contain_text("987 hello")
    field(page, "Search").fill("")
    expect(page.locator(".row")).to_have_count(1000)
    metrics = session.send("Performance.getMetrics")["metrics"]
    busy = next(each["value"] for each in metrics if each["name"] == "TaskDuration")
    assert 0 < busy < MAX_BUSY_SECONDS


def test_a_source_that_starts_broken_recovers_when_its_package_is_mended(page, dev, tmp_path):
    for folder in ("app", "library"):
        (tmp_path / folder).mkdir()
    (tmp_path / "library/words.py").write_text("WORD = 1 / 0")
    (tmp_path / "app/server.py").write_text(
        "from tercet import MCPServer\nfrom words import WORD\n"
        "mcp = MCPServer('words')\nmcp.tool(name='word')(lambda: WORD)"
    )
    workbench = dev("app/server.py", env={"PYTHONPATH": str(tmp_path / "library")})
    page.goto(workbench.url)
    expect(page.locator("#failure")).to_contain_text("ZeroDivisionError")
    workbench.edit("library/words.py", "1 / 0", "'one'")
    workbench.edit("library/words.py", "'one'", "'two'")
    call(page, "word")
    expect(result(page)).to_contain_text("two")


def test_a_url_is_a_target_and_its_token_stays_out_of_the_page(page, dev):
    with serving(SHOWCASE) as server:
        visit(page, dev(server.url, "--token", "open-sesame"))
        call(page, "note", text="first", region="north")
        expect(result(page)).to_contain_text('"first"')
        texts = [copied(page, "Copy as command"), copied(page, "Copy as test"), page.content()]
        assert ["TERCET_TOKEN" in text for text in texts] == [True, True, False]
        assert not any("open-sesame" in text for text in texts)
        expect(page.get_by_role("button", name="Copy host URL")).to_be_hidden()


def test_a_lock_file_is_browsed_and_followed(page, dev, tmp_path):
    shutil.copy(ROOT / "examples/support_desk/tercet.lock.json", tmp_path)
    workbench = dev("tercet.lock.json")
    visit(page, workbench)
    pick(page, "close_ticket")
    expect(model(page, "definition")).to_contain_text("mcp__support__close_ticket")
    expect(page.get_by_role("button", name="Call")).to_be_disabled()
    workbench.edit("tercet.lock.json", "Close a ticket", "Shut a ticket")
    expect(page.locator("#changes ins")).to_have_text("Shut")


def test_the_reference_server_is_a_target(page, dev):
    script = node_module("@modelcontextprotocol/server-everything/dist/index.js")
    visit(page, dev("--", program("node"), script))
    call(page, "get-sum", a=2, b=3.5)
    expect(result(page)).to_contain_text("5.5")
    call(page, "get-tiny-image")
    expect(result(page).locator("img")).to_have_js_property("complete", True)


def test_an_apis_description_is_called_and_followed(page, dev, tmp_path):
    (tmp_path / "api.yaml").write_text(
        "openapi: 3.1.0\npaths: {/pets: {get: {summary: List pets}}}"
    )
    workbench = dev("api.yaml", "--base-url", "http://127.0.0.1:1", "--token", "t")
    visit(page, workbench)
    call(page, "get_pets")
    expect(result(page)).to_contain_text("Nothing was sent")
    workbench.edit("api.yaml", "List pets", "Count pets")
    expect(page.locator("#changes ins")).to_have_text("Count")
