"""What a person does on the page."""

from playwright.sync_api import expect


def visit(page, dev):
    page.goto(dev.url)
    expect(page.locator("body")).to_have_attribute("data-status", "ready")


def pick(page, name, /, **fields):
    page.locator(".row").filter(has=page.get_by_text(name, exact=True)).click()
    expect(page.locator("#detail h1")).to_have_text(name)
    for label, value in fields.items():
        field(page, label).fill(str(value))


def field(page, label):
    return page.get_by_label(label, exact=True)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def tab(page, name):
    page.get_by_role("tab", name=name, exact=True).click()


def call(page, name, /, **fields):
    pick(page, name, **fields)
    press(page, "Call")


def result(page):
    return page.get_by_role("region", name="Result", exact=True)


def model(page, part):
    return page.get_by_role("region", name=f"What the model sees: {part}")


def copied(page, button):
    page.evaluate("navigator.clipboard.writeText('')")
    press(page, button)
    for _ in range(600):
        if text := page.evaluate("navigator.clipboard.readText()"):
            return text
        page.wait_for_timeout(100)
    raise AssertionError("Nothing was copied.")
