"""A template made at module level needs no set-up and no tear-down, whatever calls it."""

import pytest

from tests.support.processes import python_script

SITES = """
    import sys
    from concurrent.futures import ThreadPoolExecutor

    import django.conf, django.http, django.test, django.urls, fastapi, fastapi.testclient, flask
    from jmsframework import AsyncJmsTemplate, JmsTemplate

    url, queue = sys.argv[1:]
    jms, async_jms = JmsTemplate.from_url(url), AsyncJmsTemplate.from_url(url)

    flask_site = flask.Flask("site")
    flask_site.get("/")(lambda: jms.send(queue, "flask"))

    async def async_view(request):
        return django.http.HttpResponse(await async_jms.send(queue, "async django"))

    urlpatterns = [
        django.urls.path("", lambda request: django.http.HttpResponse(jms.send(queue, "django"))),
        django.urls.path("async", async_view),
    ]
    django.conf.settings.configure(ROOT_URLCONF="__main__", ALLOWED_HOSTS=["testserver"], SECRET_KEY="test")
    django.setup()

    api = fastapi.FastAPI()

    @api.get("/")
    async def endpoint():
        return await async_jms.send(queue, "fastapi")

    def visit(_):
        flask_site.test_client().get("/")
        django.test.Client().get("/")
        django.test.Client().get("/async")
        fastapi.testclient.TestClient(api).get("/")

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(visit, range(8)))
"""


@pytest.mark.brokers("activemq-tcp")
def test_flask_django_and_fastapi_share_module_level_templates(broker_url, template, name):
    with python_script(SITES, broker_url, name) as sites:
        assert sites.wait() == 0, sites.output

    sent = sorted(message.body for message in template.browse(name))
    assert sent == sorted(["flask", "django", "async django", "fastapi"] * 8)
