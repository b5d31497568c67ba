"""What happens behind a login. Each listener has its own queue, so one that is slow or failing delays no other."""

from sqlalchemy import Engine

from jmsframework import Message, Provide, jms_listener
from jmsframework.sql import Inbox
from sample_app.container import Services
from sample_app.events import AUDIT_QUEUE, POINTS_QUEUE, SMS_QUEUE, LoginEvent
from sample_app.jobs import AuditLog, LoginSms, Points


@jms_listener(SMS_QUEUE, id="sms", concurrency="${sample.sms.concurrency:10}")
async def send_sms(event: LoginEvent, sms: LoginSms = Provide[Services.login_sms]) -> None:
    # If this raises, the event is retried with back-off and, in the end, dead-lettered.
    await sms.send(event)


@jms_listener(POINTS_QUEUE, id="points")
def credit_points(
    event: LoginEvent,
    message: Message,
    engine: Engine = Provide[Services.engine],
    inbox: Inbox = Provide[Services.inbox],
    points: Points = Provide[Services.points],
) -> None:
    # An event can arrive twice. The inbox notes it in the same transaction as the points, so they count once.
    with engine.begin() as db:
        if inbox.first_time(db, "points", message):
            points.credit(db, event)


@jms_listener(AUDIT_QUEUE, id="audit")
def write_audit_log(
    event: LoginEvent,
    message: Message,
    engine: Engine = Provide[Services.engine],
    inbox: Inbox = Provide[Services.inbox],
    audit_log: AuditLog = Provide[Services.audit_log],
) -> None:
    with engine.begin() as db:
        if inbox.first_time(db, "audit", message):
            audit_log.write(db, event)
