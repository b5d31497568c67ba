import re

import pytest
from playwright.sync_api import expect

from jmsframework import JmsTemplate, Queue
from jmsframework.console import create_console
from tests.support.brokers import bodies
from tests.support.dead_letters import bury, dead_letters
from tests.support.ports import HOST
from tests.support.waiting import TIMEOUT, wait_until
from tests.support.web import serving, strict_page

pytestmark = pytest.mark.brokers("vm")
expect.set_options(timeout=TIMEOUT * 1000)

MARKUP = "\"'><img src=x onerror=alert(1)></textarea>{{7*7}}/&#"


def button(where, name):
    return where.get_by_role("button", name=name, exact=True)


def test_behind_a_proxy_a_failure_is_found_read_and_replayed_until_it_works(proxied_page, application, gateway, name):
    page, gateway.is_down = proxied_page, True
    application.template.send(name, "code 1234")
    dead_letters(application.template, name)

    page.goto(".")
    page.get_by_role("link", name="Dead letters 1").click()
    expect(page.get_by_role("article")).to_contain_text(re.compile(r"Failed 2\S+ \S+ UTC, after 2 tries\s+code"))
    button(page.get_by_role("article"), "Replay").click()
    expect(page.get_by_role("status")).to_have_text(f"Replayed 1 dead letter to {name}. Open {name}")

    dead_letters(application.template, name)
    gateway.is_down = False
    page.reload()
    expect(page.get_by_role("article")).to_contain_text("Failed again after a replay")
    expect(page.get_by_role("status")).to_have_count(0)

    page.get_by_role("link", name="ConnectionError: cannot send code 1234").click()
    button(page, "Replay").click()
    page.get_by_role("link", name=f"Open {name}").click()
    expect(page).to_have_url(re.compile(f"^https://.*/team/jms/queue.name={name}"))
    assert wait_until(lambda: gateway.sent) == ["code 1234"]


def test_dead_letters_go_by_group_by_search_and_by_selection(page, application):
    template = application.template
    for queue in ("mail", "push"):
        for cause in ("KeyError: 'a'", "KeyError: 'b'", "TimeoutError: after 30s"):
            bury(template, queue, [r'{"name": "\u5f20"}', *["other"] * 19], cause)
    page.goto("dead-letters")

    button(page.get_by_role("row", name="queue://mail 60"), "Replay").click()
    button(page, "Replay").click()
    expect(page.get_by_role("status")).to_contain_text("Replayed 60 dead letters to mail.")

    button(page.get_by_role("row", name="KeyError: … 40"), "Delete").click()
    expect(page.get_by_role("heading")).to_have_text("Delete 40 dead letters?")
    button(page, "Delete").click()
    expect(page.get_by_role("status")).to_have_text("Deleted 40 dead letters.")

    page.get_by_label("Search").fill("张")
    page.get_by_label("Search").press("Enter")
    expect(page.get_by_role("article")).to_have_count(1)
    page.get_by_label("Select this page").check()
    button(page, "Replay selected").click()
    expect(page.get_by_role("status")).to_contain_text("Replayed 1 dead letter to push.")
    expect(page.get_by_label("Search")).to_have_value("张")
    assert [len(bodies(template, each)) for each in ("mail", "push", "ActiveMQ.DLQ")] == [60, 1, 19]


def test_a_double_click_is_one_action_and_enter_sends_nothing(page, application, name):
    def slow_double_click(target):
        """The second click comes when the first has loaded the next page."""
        box = target.bounding_box()
        with page.expect_navigation():
            target.click()
        page.wait_for_function("() => document.getAnimations().length === 0")
        page.mouse.move(box["x"] + 20, box["y"] + 10)
        page.evaluate("addEventListener('submit', () => { window.wasSubmitted = true })")
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)
        assert not page.evaluate("window.wasSubmitted")

    page.goto("listeners")
    for action in ("Pause", "Stop"):  # from the second on, a banner keeps the button in its place
        slow_double_click(button(page, action))
    assert application.listeners["sms"].state == "stopped"

    page.goto("send")
    page.get_by_label("Destination").fill(name)
    page.get_by_label("Destination").press("Enter")
    page.get_by_label("Body").fill("once")
    button(page, "Send").dblclick()
    expect(page.get_by_role("status")).to_contain_text(f"to queue://{name}.")
    assert bodies(application.template, name) == ["once"]


@pytest.mark.brokers("embedded-tcp")
def test_an_outage_shows_on_any_page_which_then_recovers_by_itself(browser, broker_url, proxy):
    link = proxy(broker_url)
    with (
        JmsTemplate.from_url(link.url) as template,
        serving(create_console(template)) as port,
        strict_page(browser, f"http://{HOST}:{port}/") as page,
    ):
        page.goto("dead-letters")
        link.refuse()
        link.cut()
        expect(page.get_by_role("alert")).to_contain_text("The broker does not answer.")

        page.get_by_role("link", name="Subscriptions").click()
        expect(page.get_by_role("heading")).to_have_text("Waiting for the broker")
        link.accept()

        expect(page.get_by_role("heading")).to_have_text("Durable subscriptions")
        expect(page.get_by_role("alert")).to_have_count(0)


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


def test_a_listener_is_paused_while_its_queue_is_mended(page, application, gateway, name):
    page.goto("listeners")
    button(page, "Pause").click()
    expect(page.get_by_role("row", name="sms")).to_contain_text("paused")
    application.template.send_all(name, ["bad", "good"])

    page.goto(f"queue?name={name}")
    page.get_by_role("link", name="Send to this queue").click()
    page.get_by_label("Body").fill("two\nlines")
    page.get_by_label("Properties").fill("total:=120")
    button(page, "Send").click()
    page.get_by_role("link", name=f"Open {name}").click()
    page.get_by_role("row", name="bad").get_by_role("checkbox").check()
    button(page, "Delete selected").click()
    button(page, "Delete").click()
    expect(page.get_by_role("status")).to_have_text(f"Deleted 1 message from {name}.")

    page.get_by_label("Selector").fill("total > 100")
    button(page, "Filter").click()
    expect(page.get_by_role("link", name="UTC")).to_have_count(1)
    page.get_by_role("link", name="UTC").click()
    button(page, "Move").click()
    page.get_by_label("To the queue").fill("later")
    button(page, "Move").click()
    expect(page.locator("main")).to_contain_text("queue://later does not exist")
    button(page, "Move anyway").click()
    expect(page.get_by_role("status")).to_contain_text(f"Moved 1 message from {name} to later.")

    page.goto("listeners")
    button(page, "Resume").click()
    assert wait_until(lambda: gateway.sent) == ["good"]
    assert bodies(application.template, "later") == ["two\nlines"]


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
