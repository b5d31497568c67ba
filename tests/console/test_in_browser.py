import re

import pytest
from playwright.sync_api import expect

from jmsframework import Queue
from tests.support.dead_letters import dead_letters
from tests.support.waiting import TIMEOUT, wait_until

pytestmark = pytest.mark.brokers("vm")
expect.set_options(timeout=TIMEOUT * 1000)

MARKUP = "\"'><img src=x onerror=alert(1)></textarea>{{7*7}}/&#"


def test_the_person_on_call_finds_a_failure_reads_why_and_replays_it(page, application, gateway, name):
    gateway.is_down = True
    application.template.send(name, "code 1234")
    dead_letters(application.template, name)
    gateway.is_down = False

    page.goto(".")
    page.get_by_role("link", name="Dead letters 1").click()
    page.get_by_role("link", name="ConnectionError: cannot send code 1234").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(f"queue://{name}")
    page.get_by_role("button", name="Replay").click()

    expect(page.get_by_role("status")).to_have_text("Replayed 1 message.")
    assert wait_until(lambda: gateway.sent) == ["code 1234"]


def test_the_front_page_follows_the_broker_without_a_reload(page, application):
    # A clock that ran on would bring a further refresh, with a rate of zero.
    page.clock.install(time=0)
    page.clock.pause_at(3600)
    page.goto(".")
    application.template.send_all("orders", map(str, range(30)))

    page.clock.fast_forward(2000)

    expect(page.get_by_role("row", name="orders").get_by_role("cell").nth(2)).to_have_text("30")
    expect(page.locator("#chart .in b")).to_have_text(re.compile(r"[1-9]"))
    expect(page.locator("#chart .in polyline")).to_have_attribute("points", re.compile(r"100,\d"))


def test_a_listener_is_stopped_and_started_and_a_message_is_sent_and_browsed(page, gateway, name):
    page.goto("listeners")
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_role("row", name="sms")).to_contain_text("stopped")

    page.goto(f"queue?name={name}")
    page.get_by_role("link", name="Send to this queue").click()
    page.get_by_label("Body").fill("two\nlines")
    page.get_by_label("Properties").fill("total:=120")
    page.get_by_role("button", name="Send").click()
    expect(page.get_by_role("status")).to_have_text("The message was sent.")

    page.goto(f"queue?name={name}")
    page.get_by_label("Selector").fill("total > 100")
    page.get_by_role("button", name="Filter").click()
    page.get_by_role("link", name="UTC").click()
    expect(page.locator("pre")).to_have_text("two\nlines")

    page.goto("listeners")
    page.get_by_role("button", name="Start").click()
    assert wait_until(lambda: gateway.sent) == ["two\nlines"]


def test_names_bodies_and_causes_are_text_and_fit_a_phone(page, application, gateway, name):
    gateway.is_down = True
    application.template.send(name, MARKUP, properties={MARKUP: MARKUP})
    application.template.send(Queue(MARKUP), MARKUP)
    dead_letters(application.template, name)
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(".")

    for link in ("Overview", MARKUP, "UTC", "Dead letters", "ConnectionError", "Listeners"):
        page.get_by_role("link", name=link).first.click()
        page.wait_for_load_state()
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.locator("main img").count() == 0
        assert page.locator("html").evaluate("html => html.scrollWidth") == 375


def test_a_form_on_another_site_changes_nothing(page, site, application):
    page.set_content(f'<form method="post" action="{site}listeners"><button name="stop" value="sms">Win</button>')

    page.get_by_role("button").click()

    expect(page.locator("body")).to_contain_text("only from the console's own pages")
    assert application.listeners["sms"].running
