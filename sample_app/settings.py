"""The `sample` section of application.yaml."""

from datetime import timedelta
from pathlib import Path

from pydantic import BaseModel, Field, SecretStr


class Account(BaseModel):
    password: SecretStr
    phone: str


class SmsSimulation(BaseModel):
    delay: timedelta
    failure_rate: float = Field(ge=0, le=1)
    fails_once_for: list[str] = []
    always_fails_for: list[str] = []


class Sms(BaseModel):
    simulation: SmsSimulation


class SampleSettings(BaseModel):
    database: Path
    points_per_login: int
    accounts: dict[str, Account] = {}
    sms: Sms
