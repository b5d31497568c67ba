"""What happens behind a login. Each listener has its own queue, so one that is slow or failing delays no other."""

from sqlalchemy import Connection

from jmsframework import Closing, Message, Provide, Retry, jms_listener
from jmsframework.sql import Inbox
from sample_app.container import Services
from sample_app.events import AUDIT_QUEUE, POINTS_QUEUE, SMS_QUEUE, LoginEvent
from sample_app.gateway import UnreachableNumberError
from sample_app.jobs import AuditLog, LoginSms, Points

# Two quick retries for a hiccup. In an outage the event then waits on the broker, and in the end it is dead-lettered.
SMS_RETRY = Retry(max_redeliveries=2, initial_delay="500ms", delayed=["1m", "10m"], never=(UnreachableNumberError,))


@jms_listener(
    SMS_QUEUE,
    id="sms",
    concurrency="${sample.sms.concurrency:10}",
    timeout="${sample.sms.timeout:10s}",
    retry=SMS_RETRY,
)
async def send_sms(event: LoginEvent, sms: LoginSms = Provide[Services.login_sms]) -> None:
    await sms.send(event)


@jms_listener(POINTS_QUEUE, id="points")
def credit_points(
    event: LoginEvent,
    message: Message,
    db: Connection = Closing[Provide[Services.transaction]],
    inbox: Inbox = Provide[Services.inbox],
    points: Points = Provide[Services.points],
) -> None:
    # An event can arrive twice. The inbox notes it in the same transaction as the points, so they count once.
    if inbox.first_time(db, "points", message):
        points.credit(db, event)


@jms_listener(AUDIT_QUEUE, id="audit")
def write_audit_log(
    event: LoginEvent,
    message: Message,
    db: Connection = Closing[Provide[Services.transaction]],
    inbox: Inbox = Provide[Services.inbox],
    audit_log: AuditLog = Provide[Services.audit_log],
) -> None:
    if inbox.first_time(db, "audit", message):
        audit_log.write(db, event)
