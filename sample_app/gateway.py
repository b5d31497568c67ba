"""The way out to an SMS provider."""

import asyncio
import random
from typing import Protocol

from sample_app.settings import SmsSimulation


class SmsGatewayError(Exception):
    pass


class UnreachableNumberError(SmsGatewayError):
    """Another try would not help."""


class SmsGateway(Protocol):
    async def send(self, phone: str, text: str) -> None:
        """Raises SmsGatewayError if the provider did not take it."""


class SimulatedSmsGateway:
    """Sends nothing. It is as slow, and fails as often, as application.yaml says."""

    def __init__(self, simulation: SmsSimulation) -> None:
        self._simulation = simulation
        self._just_failed: set[str] = set()

    async def send(self, phone: str, text: str) -> None:
        simulation = self._simulation
        await asyncio.sleep(simulation.delay.total_seconds())
        if phone in simulation.always_fails_for:
            raise UnreachableNumberError("the number is unreachable (simulated)")
        if phone in simulation.fails_once_for:
            self._just_failed ^= {phone}
        if phone in self._just_failed or random.random() < simulation.failure_rate:
            raise SmsGatewayError("the provider is busy (simulated)")
