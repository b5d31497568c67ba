"""What the templates and listeners of one application and one broker share, made from its settings."""

import logging
import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import lru_cache, partial

from pydantic import SecretStr

from jmsframework.client import ConnectionOptions, Pool, PoolLimits
from jmsframework.concurrency.app_loop import AppLoop
from jmsframework.concurrency.future import Future
from jmsframework.config import Settings
from jmsframework.config.sections import DEFAULT_BROKER, ActiveMq, KeyFiles
from jmsframework.messaging.conversion import JsonMessageConverter, MessageConverter, type_ids_of, with_type_ids
from jmsframework.messaging.interceptors import Interceptor, check_interceptor
from jmsframework.model.destination import Destination, Queue, parse_destination
from jmsframework.model.errors import ConfigurationError, InvalidDestinationError
from jmsframework.transport.tls import TlsOptions

logger = logging.getLogger(__name__)


class MessagingContext:
    def __init__(
        self,
        settings: Settings,
        options: ConnectionOptions,
        converter: MessageConverter | None,
        interceptors: Sequence[Interceptor] | Callable[[], Sequence[Interceptor]],
        listener_queues: Callable[[], Sequence[Destination]] = tuple,
        *,
        logs_notices: bool = True,
    ) -> None:
        """A function in place of the interceptors is called when they are first needed."""
        jms = settings.spring.jms
        self.settings = settings
        self.options = options
        #: Its name in the settings.
        self.broker = options.broker_name or DEFAULT_BROKER
        #: Where the async interceptors of a blocking send run. An application puts its own loop here.
        self.loop = self._own_loop = AppLoop(None)
        self._interceptors: list[Interceptor] | None = None
        if callable(interceptors):
            self._find_interceptors = interceptors
        else:
            self.use_interceptors(interceptors)
        configured = JsonMessageConverter(**dict(jms.converter))
        self.converter = with_type_ids(converter or configured, configured.type_ids)
        self.type_ids = type_ids_of(self.converter)

        template = jms.template
        has_qos = template.qos_enabled is not False
        self.persistent = not (has_qos and template.delivery_mode == "non_persistent")
        self.priority = template.priority if has_qos else None
        self.time_to_live = template.time_to_live.total_seconds() if has_qos and template.time_to_live else 0.0
        self.delay = template.delivery_delay.total_seconds() if template.delivery_delay else 0.0
        self.receive_timeout = max(0.0, template.receive_timeout.total_seconds() or math.inf)

        self._parse = lru_cache(maxsize=1024)(partial(parse_destination, bare_is_topic=jms.pub_sub_domain))
        self._listener_queues = listener_queues
        self._pool: Pool | None = None
        self._lock = threading.Lock()
        url_notices = (f"In the broker URL: {each}" for each in options.url.notices())
        for notice in [*(settings.notices if logs_notices else ()), *url_notices]:
            logger.warning("%s", notice)

    @property
    def interceptors(self) -> list[Interceptor]:
        return self.use_interceptors(self._find_interceptors()) if self._interceptors is None else self._interceptors

    def use_interceptors(self, interceptors: Sequence[Interceptor]) -> list[Interceptor]:
        for interceptor in interceptors:
            check_interceptor(interceptor)
        self._interceptors = list(interceptors)
        return self._interceptors

    @property
    def pool(self) -> Pool:
        if self._pool is None:
            # Found outside the lock, since finding listeners imports user code, which may send.
            options = replace(self.options, declared_queues=self.declared_queues())
            with self._lock:
                self._pool = self._pool or Pool(options, _pool_limits(self.settings.spring.broker(self.broker)))
        return self._pool

    def close_pool(self, deadline: float | None = None) -> list[Future[None]]:
        with self._lock:
            self._pool = self._pool or Pool(self.options, PoolLimits())
        self._own_loop.close()
        self.loop = self._own_loop = AppLoop(None)
        return self._pool.close(deadline)

    def reopen(self, loop: AppLoop) -> None:
        """For an application that starts. Its templates work again, if their pool was closed."""
        self.loop = loop
        if self._pool is not None and self._pool.closed:
            self._pool = None

    def declared_queues(self) -> tuple[Destination, ...]:
        """The queues that must exist before a send, or a virtual topic would keep nothing for them."""
        names = self.settings.spring.jms.declare_queues if self.broker == DEFAULT_BROKER else []
        named = [parse_destination(name) for name in names]
        if topic := next((each for each in named if each.is_topic), None):
            raise ConfigurationError(f"spring.jms.declare-queues names {topic}, but takes only queues.")
        parts = (
            part.strip()
            for queue in (*named, *self._listener_queues())
            if type(queue) is Queue
            for part in queue.name.partition("?")[0].split(",")
        )
        plain = (part for part in parts if part and not any(mark in part for mark in ("*", ">", "://")))
        return tuple(dict.fromkeys(map(Queue, plain)))

    def destination(self, value: Destination | str | None) -> Destination:
        if value is None:
            value = self.settings.spring.jms.template.default_destination
            if not value:
                raise InvalidDestinationError("Name a destination, or set spring.jms.template.default-destination.")
        return self._parse(value) if isinstance(value, str) else parse_destination(value)


def connection_options(settings: Settings, broker: str = DEFAULT_BROKER) -> ConnectionOptions:
    activemq = settings.spring.broker(broker)
    options = ConnectionOptions.parse(
        activemq.url,
        activemq.user,
        _reveal(activemq.password),
        tls=replace(tls_options(activemq.ssl), verify_host_name=activemq.ssl.verify_host_name),
        data_dir=activemq.embedded.data_dir,
        send_timeout=activemq.send_timeout.total_seconds(),
        close_timeout=activemq.close_timeout.total_seconds(),
        non_blocking_redelivery=activemq.non_blocking_redelivery,
        max_transaction_bytes=activemq.max_transaction_size,
    )
    return replace(options, broker_name=broker)


def tls_options(files: KeyFiles) -> TlsOptions:
    return TlsOptions(
        ca_file=files.ca_file,
        cert_file=files.cert_file,
        key_file=files.key_file,
        key_password=_reveal(files.key_password),
    )


def _reveal(secret: SecretStr | None) -> str | None:
    return None if secret is None else secret.get_secret_value()


def _pool_limits(activemq: ActiveMq) -> PoolLimits:
    pool = activemq.pool
    if not pool.enabled:
        return PoolLimits()  # one connection for all, as Spring's cache has
    idle_timeout = _positive(pool.idle_timeout, otherwise=math.inf)
    sessions = pool.max_sessions_per_connection
    return PoolLimits(
        max_connections=pool.max_connections,
        max_sessions_per_connection=sessions if sessions > 0 else math.inf,
        wait_if_full=_positive(pool.block_if_full_timeout, otherwise=math.inf) if pool.block_if_full else 0,
        idle_timeout=idle_timeout,
        idle_check_period=_positive(pool.time_between_expiration_check, otherwise=idle_timeout / 4),
    )


def _positive(duration: timedelta, *, otherwise: float) -> float:
    return duration.total_seconds() if duration > timedelta(0) else otherwise
