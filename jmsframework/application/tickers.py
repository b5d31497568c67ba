"""The component that fires an application's `@scheduled` jobs by the clock."""

from collections.abc import Iterable

from jmsframework.application.components import Component
from jmsframework.application.scan_result import naming
from jmsframework.concurrency.app_loop import AppLoop
from jmsframework.concurrency.waiting import Wait
from jmsframework.scheduling.job import Job


class Tickers(Component):
    """It starts after the listeners and stops before them, so that a tick finds its listener running."""

    def __init__(self, jobs: Iterable[Job]) -> None:
        self._tickers = {job.id: job.ticker for job in jobs if job.ticker}

    async def start(self, loop: AppLoop, wait: Wait) -> None:
        for job_id, ticker in self._tickers.items():
            with naming(f"Job {job_id!r}"):
                await wait(ticker.start())

    async def stop(self, loop: AppLoop, wait: Wait, deadline: float) -> None:
        for stopped in [ticker.stop() for ticker in self._tickers.values()]:
            await wait(stopped)

    def problem(self) -> str | None:
        problems = ((job_id, ticker.problem) for job_id, ticker in self._tickers.items())
        return next((f"Job {job_id!r} cannot tick. {problem}" for job_id, problem in problems if problem), None)
