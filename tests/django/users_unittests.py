"""Copied into the example project, and run there by `manage.py test`."""

from io import StringIO

from django.conf import settings
from django.contrib.auth.models import User
from django.core import checks
from django.core.management import CommandError, call_command
from django.db import IntegrityError, transaction
from django.test import SimpleTestCase, TestCase, TransactionTestCase, override_settings
from loyalty import listeners
from loyalty.models import Credit
from shop.models import Order

from jmsframework import ConfigurationError, JmsApplication, JmsTemplate, Retry, Settings, jms_listener
from jmsframework.django import app, async_template, outbox, template
from jmsframework.testing import JmsTestKit


@jms_listener("count", retry=Retry(max_redeliveries=0))
def count(text: str) -> int:
    return Order.objects.count()


@jms_listener("copy", concurrency=4)
async def copy(order_id: int) -> None:
    order = await Order.objects.aget(id=order_id)
    await Credit.objects.acreate(customer=order.customer, points=1)


@jms_listener("break", retry=Retry(max_redeliveries=0))
def break_a_constraint(text: str) -> None:
    Credit.objects.create(customer=text, points=-1)


class WithTheKit:
    def setUp(self):
        self.assertEqual((Credit.objects.count(), outbox.pending()), (0, 0))  # nothing has leaked
        self.order = Order.objects.create(customer="ann", cents=100)
        self.jms = self.enterContext(JmsTestKit())
        self.jms.start(app, count, copy, break_a_constraint)

    def test_handlers_see_its_rows_while_it_goes_on_writing(self):
        for _ in range(10):
            self.client.post("/orders", {"customer": "bob", "cents": 100})
            template.send("copy", self.order.id)
        self.jms.wait_until_idle()

        self.assertEqual([Credit.objects.filter(customer=name).count() for name in ("ann", "bob")], [10, 10])

    def test_a_request_gets_its_reply(self):
        self.assertEqual(template.send_and_receive("count", "", int, timeout=30), 1)

    def test_a_message_that_is_rolled_back_never_goes_out(self):
        with transaction.atomic():
            outbox.send("out", "rolled back")
            template.receive("out", timeout=0.05)
            transaction.set_rollback(True)
        self.jms.wait_until_idle()

        self.assertEqual(self.jms.messages("out"), [])

    def test_a_handlers_failed_statement_leaves_the_tests_transaction_whole(self):
        template.send("break", "ann")
        self.jms.wait_until_idle(tolerate=IntegrityError)

        self.assertEqual((len(self.jms.dead_letters()), Order.objects.count()), (1, 1))

    async def test_an_async_test_does_the_same(self):
        await async_template.send("copy", self.order.id)
        await self.async_client.post("/orders", {"customer": "bob", "cents": 100})
        await self.jms.async_wait_until_idle()

        self.assertEqual(await Credit.objects.acount(), 2)
        with self.assertRaisesMessage(ConfigurationError, "sync_to_async"):
            outbox.send("out", "text")


class InATransaction(WithTheKit, TestCase):
    pass


class Transactional(WithTheKit, TransactionTestCase):
    pass


class WithoutTheKit(TestCase):
    def test_no_template_reaches_the_real_broker(self):
        with JmsTemplate.from_url(settings.REAL_URL) as own:
            own.send("q", "text")

            self.assertEqual(template.receive("q", timeout=30).body, "text")

    def test_a_handler_that_would_miss_the_tests_rows_says_so(self):
        with JmsApplication(count, settings=Settings.of()) as own:
            own.template.send("count", "")
            letter = own.template.receive("ActiveMQ.DLQ", timeout=30)

        self.assertIn("JmsTestKit()", letter.properties["dlqDeliveryFailureCause"])


class WithoutADatabase(SimpleTestCase):
    def test_the_application_starts_and_follows_overridden_settings(self):
        with override_settings(JMS={"spring.jms.template.priority": 7}), JmsTestKit() as jms:
            jms.start(app)
            template.send("q", "text")
            jms.wait_until_idle()

            self.assertEqual(jms.messages("q")[0].priority, 7)
        self.assertIsNone(app.settings.spring.jms.template.priority)

    def test_the_command_can_be_called(self):
        output = StringIO()
        with JmsTestKit() as jms, override_settings(JMS={}):
            call_command("jms", "send", "q", "text", stdout=output)

            self.assertEqual(jms.messages("q")[0].message_id, output.getvalue().strip())
            with self.assertRaises(CommandError):
                call_command("jms", "send", "--no-such-option", stderr=StringIO())


class Checks(SimpleTestCase):
    def assert_reports(self, check_id, text, **values):
        with override_settings(**values):
            [found] = checks.run_checks(tags=["jms"])
        self.assertEqual(found.id, check_id)
        self.assertIn(text, found.msg)

    def test_mistakes_in_settings(self):
        self.assert_reports("jms.E001", "Make it a dict", JMS="tcp://localhost")
        self.assert_reports("jms.E001", "settings.JMS", JMS={"spring.jms.template.priority": "high"})
        self.assert_reports("jms.W001", "Did you mean", JMS={"spring.jms.template.priorty": 1})
        self.assert_reports("jms.E001", "spring.activemq.broker-url", JMS={"BROKER_URL": "vm://other"})
        self.assert_reports("jms.E001", "max_lag", JMS_OUTBOX={"lag": 1})
        self.assert_reports("jms.E001", "cannot be imported", JMS_CONVERTER="shop.missing")

    def test_a_listener_that_could_not_start(self):
        def bill(first: int, second: int) -> None:
            pass

        bill.__module__ = listeners.__name__
        listeners.bill = jms_listener("bills")(bill)
        self.addCleanup(delattr, listeners, "bill")

        self.assert_reports("jms.E002", "Listener 'bill' cannot start")


class Console(TestCase):
    def log_in(self, *, is_staff):
        self.client.force_login(User.objects.create(username=f"staff-{is_staff}", is_staff=is_staff))

    def test_it_is_for_staff_only(self):
        self.assertRedirects(self.client.get("/jms/"), "/admin/login/?next=/jms/")
        self.log_in(is_staff=False)
        self.assertEqual(self.client.get("/jms/").status_code, 403)

    def test_staff_see_queues_and_send_from_its_own_pages_only(self):
        jms = self.enterContext(JmsTestKit())
        self.client = self.client_class(enforce_csrf_checks=True, headers={"host": "testserver"})
        self.log_in(is_staff=True)

        for origin in ("http://testserver", "http://elsewhere.example"):
            form = {"destination": "invoices", "create": "queue://invoices", "body": origin}
            self.client.post("/jms/send", form, headers={"origin": origin})

        self.assertEqual(jms.payloads("invoices", str), ["http://testserver"])
        self.assertContains(self.client.get("/jms/"), "queue?name=invoices")
        self.assertEqual(self.client.get("/jms/static/console.css")["content-type"], "text/css; charset=utf-8")
