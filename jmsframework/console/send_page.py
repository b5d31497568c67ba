"""The form that sends a message."""

from starlette.responses import Response

from jmsframework.admin.display import as_line
from jmsframework.admin.outages import find_outage
from jmsframework.admin.typed_properties import parse_properties
from jmsframework.console.questions import unsettled_doubt
from jmsframework.console.tasks import Tasks
from jmsframework.console.visit import Banner, Visit, address
from jmsframework.model.errors import JmsError


def form(visit: Visit, _: Tasks) -> Response:
    return visit.page("send", form={"destination": visit.get("destination")})


def send(visit: Visit, _: Tasks) -> Response:
    """Whatever goes wrong, the form comes back as it was typed."""
    template, fields = visit.template, {name: str(value) for name, value in visit.form.items()}
    if outage := find_outage(template):
        return visit.page("send", 503, form=fields, outage=outage, errors=["The message was not sent."])
    try:
        destination = template.context.destination(visit.get("destination"))
        properties = parse_properties(filter(str.strip, visit.get("properties").splitlines()))
        priority, delay = visit.number("priority"), visit.number("delay")
        if doubt := unsettled_doubt(visit, destination):
            return visit.page("send", form=fields, notice=doubt, create=destination)
        message_id = template.send(
            destination,
            visit.get("body").replace("\r\n", "\n"),  # a browser sends each line break as CRLF
            properties=properties,
            priority=priority,
            delay=delay,
            correlation_id=visit.get("correlation_id") or None,
        )
    except JmsError as error:
        return visit.page("send", 400, form=fields, errors=[error])
    if delay:
        link = "delayed", "See what is delayed"
    elif destination.is_topic:
        link = "?", "See the topics"
    else:
        link = address("queue", name=destination.name), f"Open {as_line(destination.name, 80)}"
    banner = Banner(f"Sent {message_id} to {destination}.", "good", *link)
    return visit.redirect(address("send", destination=visit.get("destination")), banner)
