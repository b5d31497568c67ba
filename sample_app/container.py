"""How the parts are put together."""

from dependency_injector import containers, providers
from sqlalchemy import Engine

from jmsframework import JmsTemplate, Settings
from jmsframework.sql import Inbox, Outbox
from sample_app.database import open_database
from sample_app.gateway import SimulatedSmsGateway
from sample_app.jobs import AuditLog, LoginSms, Points
from sample_app.logins import Logins
from sample_app.settings import SampleSettings


class Services(containers.DeclarativeContainer):
    settings = providers.Dependency(instance_of=Settings)
    # The application fills this in with its own template.
    jms = providers.Dependency(instance_of=JmsTemplate)

    config = providers.Singleton(Settings.bind, settings, "sample", SampleSettings)
    engine = providers.Singleton(open_database, config.provided.database)
    # One for each message. It commits before the message is acknowledged, and rolls back if the listener raises.
    transaction = providers.ContextLocalResource(Engine.begin, engine)
    outbox = providers.Singleton(Outbox, engine)
    inbox = providers.Singleton(Inbox, engine)

    logins = providers.Factory(Logins, engine, outbox, jms)
    # To send real messages, put a class with SmsGateway's method here.
    sms_gateway = providers.Singleton(SimulatedSmsGateway, config.provided.sms.simulation)
    login_sms = providers.Singleton(LoginSms, engine, sms_gateway)
    points = providers.Singleton(Points, config.provided.points_per_login)
    audit_log = providers.Singleton(AuditLog)
