"""A Django REST Framework site over the `orders` table of a SQLite file: `python rest_framework_site.py FILE`."""

import sys

import django
from django.conf import settings

settings.configure(
    SECRET_KEY="for the tests",
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF=__name__,
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": sys.argv[1]}},
    REST_FRAMEWORK={
        "DEFAULT_AUTHENTICATION_CLASSES": [],
        "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
        "UNAUTHENTICATED_USER": None,
    },
)
django.setup()

# These can be imported only once Django is configured.
from django.core.servers.basehttp import run  # noqa: E402
from django.core.wsgi import get_wsgi_application  # noqa: E402
from django.db import models  # noqa: E402
from django.urls import path  # noqa: E402
from rest_framework import generics, pagination, serializers  # noqa: E402


class Order(models.Model):
    name = models.TextField()

    class Meta:
        app_label = "shop"
        db_table = "orders"


class OrderSerializer(serializers.ModelSerializer):
    class Meta:
        model = Order
        fields = ("id", "name")


class Offsets(pagination.LimitOffsetPagination):
    default_limit = 20
    max_limit = 70


class Pages(pagination.PageNumberPagination):
    page_size = 20
    page_size_query_param = "page_size"
    max_page_size = 70


class Cursors(pagination.CursorPagination):
    page_size = 70
    ordering = "id"


def orders(paginator, order="id"):
    return generics.ListAPIView.as_view(
        queryset=Order.objects.order_by(order), serializer_class=OrderSerializer, pagination_class=paginator
    )


urlpatterns = [path("offsets", orders(Offsets)), path("pages", orders(Pages)), path("cursors", orders(Cursors))]
urlpatterns += [path("latest/offsets", orders(Offsets, "-name")), path("latest/pages", orders(Pages, "-name"))]

if __name__ == "__main__":
    run(
        "127.0.0.1",
        0,
        get_wsgi_application(),
        threading=True,
        on_bind=lambda port: print(f"Running on http://127.0.0.1:{port}", flush=True),
    )
