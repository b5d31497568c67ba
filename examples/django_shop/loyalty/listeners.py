from datetime import timedelta

from django.db import transaction
from django.utils import timezone
from shop.events import OrderPlaced
from shop.models import Order

from jmsframework import Message, jms_listener, scheduled
from jmsframework.django import inbox
from loyalty.models import Credit


@jms_listener("Consumer.loyalty.VirtualTopic.orders")
def credit(event: OrderPlaced, message: Message) -> None:
    with transaction.atomic():
        if inbox.first_time("loyalty", message):
            order = Order.objects.get(id=event.id)
            Credit.objects.create(customer=order.customer, points=order.cents // 100)


@scheduled(cron="0 3 * * *", zone="UTC")
def let_old_points_lapse() -> None:
    Credit.objects.filter(earned__lt=timezone.now() - timedelta(days=365)).delete()
