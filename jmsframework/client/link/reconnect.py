"""Keeps a connection supplied with a logged-in channel. For the I/O thread."""

import logging
import math
import time
from collections.abc import Callable

import anyio

from jmsframework.client.dialects import choose_dialect
from jmsframework.client.link.channel import Channel
from jmsframework.client.options import ConnectionOptions, Dialer
from jmsframework.concurrency.io_thread import IoThread
from jmsframework.concurrency.logs import get_logger
from jmsframework.concurrency.waiting import suspend
from jmsframework.model.errors import (
    InvalidClientIdError,
    JmsConnectionError,
    JmsError,
    JmsSecurityError,
    JmsTimeoutError,
)
from jmsframework.transport.sockets import overhear
from jmsframework.wire.commands import ConnectionInfo
from jmsframework.wire.ids import ConnectionId

# A link that ends sooner than this counts as a failed attempt, so a broker that drops us is not hammered.
_STABLE_SECONDS = 1.0
# Many quick tries with a password that has changed could get the account locked.
_REFUSED_LOGIN_SECONDS = 2.0

logger = get_logger(__name__)


class Reconnector:
    def __init__(
        self,
        io: IoThread,
        options: ConnectionOptions,
        connection_id: ConnectionId,
        client_id: str,
        *,
        connected: Callable[[Channel], None],
        unreachable: Callable[[JmsError], None],
    ) -> None:
        self._io = io
        self._options = options
        self._connection_id = connection_id
        self._client_id = client_id
        self._connected = connected
        self._unreachable = unreachable
        self._was_connected = False
        self._is_refused = self._is_standing_by = False
        self._refused_client_ids = 0
        self._stopped = False
        self._scope: anyio.CancelScope | None = None

    async def run(self) -> None:
        """Returns after `stop`, with no link left open. Raises when there is no point in trying again."""
        with anyio.CancelScope() as self._scope:
            if not self._stopped:
                await self._stay_connected()

    def stop(self) -> None:
        self._stopped = True
        if self._scope is not None:
            self._scope.cancel()

    async def _stay_connected(self) -> None:
        policy = self._options.reconnect
        delays, failures = policy.delays(), 0
        while True:
            problems: list[JmsError] = []
            for dialer in policy.in_order(self._options.dialers):
                started = time.monotonic()
                try:
                    lost = await self._use(dialer, outage=failures > 0 or self._was_connected)
                except (JmsError, MemoryError, OSError, RuntimeError) as error:
                    problems.append(problem := self._explain(error, dialer))
                    if self._is_final(problem) and not isinstance(problem, JmsConnectionError):
                        raise problem from None  # the mistake is ours, so the next broker would say the same
                    continue
                if policy.max_attempts == 0:
                    raise JmsConnectionError(f"{lost} maxReconnectAttempts=0 forbids another try.")
                logger.warning("%s Reconnecting.", lost)
                failures = 0
                if time.monotonic() - started > _STABLE_SECONDS:
                    delays = policy.delays()
                break
            else:
                failures += 1
                self._note_failed_attempt(problems, failures)
                failures -= self._is_standing_by  # however long that lasts, it is no outage
            was_refused = any(isinstance(each, JmsSecurityError) for each in problems)
            await anyio.sleep(max(next(delays), _REFUSED_LOGIN_SECONDS if was_refused else 0))

    def _note_failed_attempt(self, problems: list[JmsError], failures: int) -> None:
        if final := next(filter(self._is_final, problems), None):
            raise final
        if taken := next((each for each in problems if self._makes_us_stand_by(each)), None):
            if not self._is_standing_by:
                logger.info("Another process has the client id %r. This one stands by to take over.", self._client_id)
            self._is_standing_by = True
            self._unreachable(taken)
            return
        self._is_standing_by = False
        policy = self._options.reconnect
        problem = problems[0] if len(problems) == 1 else JmsConnectionError(" ".join(map(str, problems)))
        if self._was_connected:
            limit = policy.max_attempts
        else:
            limit = policy.max_attempts_at_start if self._options.waits_for_broker else 0
        if limit != -1 and failures >= limit:
            raise problem
        is_refusal = any(isinstance(each, JmsSecurityError) for each in problems)
        if is_refusal and not self._is_refused:
            logger.error("%s It accepted that login before, so the tries go on.", problem)
        elif failures == 1 and not self._was_connected:
            logger.warning("%s Trying again until it answers.", problem)
        self._is_refused = is_refusal
        self._unreachable(problem)

    async def _use(self, dialer: Dialer, *, outage: bool) -> JmsError:
        """Log in, hand the channel over, and give the reason when it ends."""
        channel = Channel(self._io, dialer.endpoint)
        channel.link = await dialer.dial(self._io, channel, again=self._was_connected)
        try:
            await self._log_in(channel)
            logger.log(logging.INFO if outage else logging.DEBUG, "Connected to %s", dialer.endpoint)
            self._was_connected, self._is_refused, self._is_standing_by = True, False, False
            self._connected(channel)
            await suspend(channel.closed)
            return channel.loss()
        finally:
            channel.link.abort(JmsConnectionError("the connection was closed"))
            with anyio.CancelScope(shield=True):
                await suspend(channel.closed)

    async def _log_in(self, channel: Channel) -> None:
        user, password = self._options.login_at(channel.endpoint)
        client_id = self._client_id
        if self._refused_client_ids and client_id == self._connection_id.value:
            # Artemis leaves the id with our half-dead link until that times out. One that we made up can change.
            client_id += f"-{self._refused_client_ids}"
        # The same ConnectionId evicts our half-dead link. `failover_reconnect` stays off: with it,
        # ActiveMQ confirms and then drops a resent message that it never stored.
        login = ConnectionInfo(
            connection_id=self._connection_id,
            client_id=client_id,
            user_name=user,
            password=password,
        )
        limit = self._options.login_timeout
        # The link gives up on a missing greeting at the same limit, and names the better cause. So this comes later.
        unanswered = JmsTimeoutError(f"it did not answer the login within {limit:g}s")
        timer = self._io.call_later(limit + 0.25, channel.link.abort, unanswered)
        try:
            await suspend(channel.ask(login, math.inf))
            channel.dialect = choose_dialect(await suspend(channel.greeting), channel.endpoint)
            channel.link = channel.dialect.adapt(channel.link, self._io, self._connection_id.value, client_id)
        except InvalidClientIdError:
            self._refused_client_ids += 1
            raise
        except JmsConnectionError:
            cause = channel.closed.result()
            if cause is unanswered:
                raise JmsConnectionError(str(cause)) from None
            if type(cause) is JmsConnectionError:  # not every broker says why it hangs up
                endpoint = channel.endpoint
                may_be_openwire = endpoint.is_stomp and not (endpoint.is_tls or self._was_connected)
                if may_be_openwire and (wrong_port := await overhear(endpoint)):
                    raise wrong_port from None
                wish = "a client certificate (spring.activemq.ssl.cert-file)" if endpoint.is_tls else "TLS"
                cause = JmsConnectionError(f"{cause}. It may want {wish}")
            raise cause from None
        finally:
            timer.cancel()

    def _is_final(self, error: JmsError) -> bool:
        # A wrong password, protocol, certificate or client id is a mistake at first. After a good login it can pass:
        # the broker's directory server may be late, or our own half-dead link may still hold the client id.
        return not self._was_connected and type(error) is not JmsConnectionError and not self._makes_us_stand_by(error)

    def _makes_us_stand_by(self, error: JmsError) -> bool:
        return self._options.stands_by and isinstance(error, InvalidClientIdError)

    def _explain(self, error: Exception, dialer: Dialer) -> JmsError:
        if not isinstance(error, JmsError):
            lack = "The process may be out of threads, file descriptors or memory"
            return JmsConnectionError(f"Cannot connect to {dialer.endpoint}: {error!r}. {lack}.")
        reason = str(error).rstrip(".")
        if isinstance(error, JmsSecurityError):
            user, _ = self._options.login_at(dialer.endpoint)
            who = f"the user {user!r}" if user else "a login without a user"
            reason = f"it refused {who}. Check spring.activemq.user and spring.activemq.password"
        elif isinstance(error, InvalidClientIdError):
            reason += ". Close the connection that has it, or choose another client id"
        elif type(error) is JmsConnectionError:
            reason += ". Check that the broker is running, and that the URL is right"
        return type(error)(f"Cannot connect to {dialer.endpoint}: {reason}.")
