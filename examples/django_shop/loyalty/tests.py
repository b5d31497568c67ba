from datetime import timedelta

from django.test import TestCase
from django.utils import timezone

from jmsframework.django import app
from jmsframework.testing import JmsTestKit
from loyalty.listeners import let_old_points_lapse
from loyalty.models import Credit


class LoyaltyTests(TestCase):
    def setUp(self):
        self.jms = self.enterContext(JmsTestKit())
        self.jms.start(app)

    def points(self):
        self.jms.wait_until_idle()
        return self.client.get("/points/ann").json()["points"]

    def test_an_order_earns_points_once_however_often_its_event_arrives(self):
        self.client.post("/orders", {"customer": "ann", "cents": 2500})
        self.assertEqual(self.points(), 25)

        [event] = self.jms.messages("topic://VirtualTopic.orders")
        self.jms.send("topic://VirtualTopic.orders", event, properties=event.properties)
        self.assertEqual(self.points(), 25)

    def test_points_lapse_after_a_year(self):
        Credit.objects.create(customer="ann", points=1, earned=timezone.now() - timedelta(days=366))
        Credit.objects.create(customer="ann", points=2)

        self.jms.fire(let_old_points_lapse)

        self.assertEqual(self.points(), 2)
