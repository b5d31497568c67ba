from django.contrib import admin
from django.urls import include, path
from loyalty.views import points
from shop.views import place_order

urlpatterns = [
    path("orders", place_order),
    path("points/<customer>", points),
    path("admin/", admin.site.urls),
    path("jms/", include("jmsframework.django.console")),
]
