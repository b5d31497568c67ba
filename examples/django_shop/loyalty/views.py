from django.db.models import Sum
from django.http import JsonResponse

from loyalty.models import Credit


def points(request, customer):
    return JsonResponse(Credit.objects.filter(customer=customer).aggregate(points=Sum("points", default=0)))
