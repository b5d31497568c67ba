"""What the web part tells the listeners."""

from datetime import datetime

from pydantic import BaseModel

# The broker copies what is published here to every queue named Consumer.<name>.VirtualTopic.login.
LOGIN_TOPIC = "topic://VirtualTopic.login"
SMS_QUEUE = "Consumer.sms.VirtualTopic.login"
POINTS_QUEUE = "Consumer.points.VirtualTopic.login"
AUDIT_QUEUE = "Consumer.audit.VirtualTopic.login"


class LoginEvent(BaseModel):
    login_id: str
    username: str
    phone: str
    address: str
    at: datetime
