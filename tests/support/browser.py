"""Small steps on a page in a browser."""

from playwright.sync_api import expect


def run_page(receipt):
    return f"/runs/{receipt['job_run_id']}"


def sync_page(receipt):
    return f"/syncs/{receipt['sync']}"


def press(tab, name, role="button"):
    tab.get_by_role(role, name=name).click()
    tab.wait_for_load_state()


def expect_status(tab, words):
    expect(tab.locator(".title .status")).to_have_text(words)


def first_action(tab, label):
    """The page's one main button, once it has this label."""
    button = tab.locator(".primary")
    expect(button).to_have_text(label)
    return button
