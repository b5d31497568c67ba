"""Every key that we read, as a tree of frozen models. docs/settings.md says what each one does."""

import re
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PrivateAttr,
    SecretStr,
    StringConstraints,
    model_validator,
)

from jmsframework.config.masking import mask_url
from jmsframework.model.ack_mode import AckMode
from jmsframework.model.errors import ConfigurationError

URL_KEY = "spring.activemq.broker-url"
BROKERS_KEY = "spring.jms.brokers"
#: The name of the broker under `spring.activemq`.
DEFAULT_BROKER = "default"
DEFAULT_DATA_DIR = Path("jms-data")
LOOPBACK = "127.0.0.1"
EMPTY_URL = (
    "spring.activemq.broker-url is set but empty, and the embedded broker does not start in its place. "
    "Give it a URL or, to fall back on the embedded broker, write ${YOUR_VARIABLE:vm://localhost}."
)

_NUMBERED_ACK_MODES = {
    "0": AckMode.TRANSACTED,
    "1": AckMode.AUTO,
    "2": AckMode.CLIENT,
    "3": AckMode.DUPS_OK,
    "4": AckMode.INDIVIDUAL,
}


def _not_negative(duration: timedelta) -> timedelta:
    if duration < timedelta(0):
        raise ValueError("must not be negative")
    return duration


def _not_empty(password: SecretStr) -> SecretStr:
    if not password:
        raise ValueError("must not be empty, since users open the broker to the network")
    return password


def _parse_size(value: object) -> object:
    """Spring's DataSize, in which a kilobyte has 1024 bytes."""
    size = re.fullmatch(r"\s*([0-9]{1,15}) ?(?:([KMGT])I?)?B?\s*", str(value).upper())
    if size is None:
        raise ValueError("must be a size such as 512KB, 256MB or 1GB")
    return int(size[1]) * 1024 ** " KMGT".index(size[2] or " ")


def _check_broker_names(brokers: dict[str, Any]) -> dict[str, Any]:
    for name in brokers:
        if name.lower() == DEFAULT_BROKER:
            raise ValueError(f"must not have the name {name!r}, which stands for spring.activemq")
        if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
            raise ValueError("must have names of letters, digits, - and _. Is a space missing after a colon?")
    return brokers


def _session_limit(limit: int) -> int:
    if limit == 0:
        raise ValueError("must be 1 or more, or -1 for no limit")
    return limit


# Spaces at the end of a .properties line are invisible, and no part of a name.
Name = Annotated[str, StringConstraints(strip_whitespace=True)]
Url = Annotated[Name, PlainSerializer(mask_url, when_used="json")]
Count = Annotated[int, Field(ge=1)]
Length = Annotated[timedelta, AfterValidator(_not_negative)]
Size = Annotated[int, Field(ge=1), BeforeValidator(_parse_size)]
NumberedAckMode = Annotated[AckMode, BeforeValidator(lambda mode: _NUMBERED_ACK_MODES.get(str(mode), mode))]

# The root's validator fills in an absent section, so that no section has to build its own.
DEFAULTS: Any = Field(default_factory=dict, validate_default=True)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, hide_input_in_errors=True)

    def __repr_args__(self) -> Iterator[tuple[str, object]]:
        return ((name, masked(value)) for name, value in self)


def masked(value: object) -> object:
    """A text, or a list of them, with no password left in any URL."""
    if isinstance(value, list):
        return list(map(masked, value))
    return mask_url(value) if type(value) is str else value


class KeyFiles(Section):
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    key_password: SecretStr | None = None


class ClientSsl(KeyFiles):
    verify_host_name: bool = True


class Embedded(Section):
    enabled: bool = True
    data_dir: Path = DEFAULT_DATA_DIR
    users: dict[str, Annotated[SecretStr, AfterValidator(_not_empty)]] = {}
    connectors: list[Url] = []
    ssl: KeyFiles = DEFAULTS


class Pool(Section):
    enabled: bool = True
    max_connections: Count = 1
    max_sessions_per_connection: Annotated[int, AfterValidator(_session_limit)] = 500
    block_if_full: bool = True
    block_if_full_timeout: timedelta = timedelta(seconds=20)
    idle_timeout: timedelta = timedelta(seconds=30)
    time_between_expiration_check: timedelta = timedelta(milliseconds=-1)
    use_anonymous_producers: bool = True


class Packages(Section):
    trust_all: bool | None = None
    trusted: list[Name] = []


class ActiveMq(Section):
    broker_url: Url | None = None
    user: Name | None = None
    password: SecretStr | None = None
    close_timeout: Length = timedelta(seconds=15)
    send_timeout: Length = timedelta(seconds=25)
    non_blocking_redelivery: bool = False
    max_transaction_size: Size = 256 * 1024 * 1024
    embedded: Embedded = DEFAULTS
    ssl: ClientSsl = DEFAULTS
    pool: Pool = DEFAULTS
    packages: Packages = DEFAULTS

    _refusal: str | None = PrivateAttr(None)

    def refuse_connections(self, reason: str | None) -> None:
        """Make `url` raise. The settings still load, so that they can be shown, bound and overridden."""
        self._refusal = reason

    @property
    def url(self) -> str:
        """Where to connect.

        Raises ConfigurationError if other settings point at another broker, or if an empty `broker-url` would lead
        to the embedded one: that usually comes from a variable that production forgot to set.
        """
        if self._refusal:
            raise ConfigurationError(self._refusal)
        if self.broker_url:
            return self.broker_url
        if not self.embedded.enabled:
            return "tcp://localhost:61616"
        if self.broker_url is None:
            return "vm://localhost"
        raise ConfigurationError(EMPTY_URL)


class Session(Section):
    acknowledge_mode: NumberedAckMode | None = None
    transacted: bool | None = None


class ListenerRetry(Section):
    max_redeliveries: Annotated[int, Field(ge=-1)] | None = None
    initial_delay: Length | None = None
    multiplier: Annotated[float, Field(ge=1, allow_inf_nan=False)] | None = None
    max_delay: Length | None = None
    delayed: list[Length] = []
    max_postponements: Annotated[int, Field(ge=0)] = 100


class Listener(Section):
    auto_startup: bool = True
    min_concurrency: Count | None = None
    max_concurrency: Count | None = None
    max_connections: Count = 32
    timeout: Length | None = None
    rate_limit: Name | None = None
    brake_after: Annotated[int, Field(ge=0)] = 20
    receive_timeout: timedelta = timedelta(seconds=1)
    max_messages_per_task: int | None = None
    session: Session = DEFAULTS
    retry: ListenerRetry = DEFAULTS

    @model_validator(mode="after")
    def _check_concurrency(self) -> Self:
        if self.min_concurrency and self.max_concurrency and self.min_concurrency > self.max_concurrency:
            raise ValueError("min-concurrency must not be above max-concurrency")
        return self


class Template(Section):
    default_destination: Name | None = None
    delivery_mode: Literal["persistent", "non_persistent"] | None = None
    priority: Annotated[int, Field(ge=0, le=9)] | None = None
    time_to_live: Length | None = None
    delivery_delay: Length | None = None
    qos_enabled: bool | None = None
    receive_timeout: timedelta = timedelta(seconds=30)
    session: Session = DEFAULTS


class Converter(Section):
    type_id_property: Name | None = None
    type_id_mappings: dict[str, Name] = {}
    property_naming: Literal["camelCase"] | None = None
    encoding_property: Name | None = None
    epoch_unit: Literal["milliseconds", "seconds"] | None = None


class Cache(Section):
    enabled: bool = True
    session_cache_size: int = 1
    producers: bool = True
    consumers: bool = False


class Jms(Section):
    pub_sub_domain: bool = False
    client_id: Name | None = None
    subscription_durable: bool = False
    declare_queues: list[Name] = []
    jndi_name: Name | None = None
    brokers: Annotated[dict[str, ActiveMq], AfterValidator(_check_broker_names)] = {}
    listener: Listener = DEFAULTS
    template: Template = DEFAULTS
    converter: Converter = DEFAULTS
    cache: Cache = DEFAULTS


class Application(Section):
    name: Name | None = None


class Lifecycle(Section):
    timeout_per_shutdown_phase: Length = timedelta(seconds=30)


class Spring(Section):
    application: Application = DEFAULTS
    lifecycle: Lifecycle = DEFAULTS
    activemq: ActiveMq = DEFAULTS
    jms: Jms = DEFAULTS

    @property
    def brokers(self) -> dict[str, ActiveMq]:
        """Every broker by its name, the default one first."""
        return {DEFAULT_BROKER: self.activemq, **self.jms.brokers}

    def broker(self, name: str) -> ActiveMq:
        if name not in self.brokers:
            raise ConfigurationError(
                f"There is no broker named {name!r}. The names are: {', '.join(self.brokers)}. "
                f"To add one, set {BROKERS_KEY}.NAME.broker-url."
            )
        return self.brokers[name]


class ManagementServer(Section):
    # Spring switches the endpoint off with -1.
    port: Annotated[int, Field(ge=-1, le=65535), AfterValidator(lambda n: None if n < 0 else n)] | None = None
    # To a socket, an empty address is every interface.
    address: Annotated[Name, AfterValidator(lambda address: address or LOOPBACK)] = LOOPBACK


class Management(Section):
    server: ManagementServer = DEFAULTS


def key_of_broker(name: str) -> str:
    return "spring.activemq" if name == DEFAULT_BROKER else f"{BROKERS_KEY}.{name}"


def keys_and_values(section: BaseModel, prefix: str) -> Iterator[tuple[str, object]]:
    """Every value below a section, under its Spring key."""
    for name, value in section:
        key = prefix + name.replace("_", "-")
        if isinstance(value, BaseModel):
            yield from keys_and_values(value, f"{key}.")
        elif key == BROKERS_KEY and value:
            for broker, its_section in value.items():
                yield from keys_and_values(its_section, f"{key}.{broker}.")
        else:
            yield key, value
