from django.db import transaction
from django.forms import modelform_factory
from django.http import JsonResponse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from jmsframework.django import outbox
from shop.events import OrderPlaced
from shop.models import Order

OrderForm = modelform_factory(Order, fields=["customer", "cents"])


@csrf_exempt  # it acts for no logged-in user
@require_POST
def place_order(request):
    form = OrderForm(request.POST)
    if not form.is_valid():
        return JsonResponse(form.errors, status=400)
    with transaction.atomic():
        order = form.save()
        outbox.send("topic://VirtualTopic.orders", OrderPlaced(id=order.id))
    return JsonResponse({"id": order.id}, status=201)
