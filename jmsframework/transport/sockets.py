"""Opens sockets, as a client and as a server, and picks the codec for them."""

import asyncio
import os
import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace

import anyio

from jmsframework.concurrency.future import Future
from jmsframework.concurrency.io_thread import IoThread
from jmsframework.concurrency.waiting import suspend
from jmsframework.model.errors import JmsConnectionError, WrongProtocolError
from jmsframework.transport.link import Link, LinkHandler
from jmsframework.transport.socket_link import HANDSHAKE_SECONDS, SocketLink
from jmsframework.transport.tls import TlsOptions, handshake_error
from jmsframework.transport.url import BrokerAddress
from jmsframework.wire.codec import Codec, WireOptions
from jmsframework.wire.greetings import GREETING_SIZE, wrong_protocol
from jmsframework.wire.openwire import OpenWireCodec

_OVERHEAR_SECONDS = 3.0


def _codec_class(endpoint: BrokerAddress, *, server: bool) -> Callable[[WireOptions], Codec]:
    if not endpoint.is_stomp:
        return OpenWireCodec
    from jmsframework.wire import stomp  # most programs never need it

    return stomp.StompServerCodec if server else stomp.StompClientCodec


def _reason(error: OSError) -> str:
    is_system_error = error.errno is not None and not isinstance(error, socket.gaierror)
    return os.strerror(error.errno or 0) if is_system_error else str(error)


def _resolve(host: str) -> Future[list[str]]:
    """On a thread of its own: asyncio's executor refuses work once the main thread has ended."""
    addresses: Future[list[str]] = Future()

    def look_up() -> None:
        try:
            found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
        except OSError as error:
            addresses.fail(error)
        else:
            addresses.succeed([str(address[0]) for *_, address in found])

    threading.Thread(target=look_up, name="jms-resolve", daemon=True).start()
    return addresses


async def overhear(endpoint: BrokerAddress) -> WrongProtocolError | None:
    """Listen to a STOMP URL's port in silence. ActiveMQ's OpenWire port may hang up on STOMP before it has greeted."""
    with anyio.move_on_after(_OVERHEAR_SECONDS), suppress(OSError):
        for address in await suspend(_resolve(endpoint.host)):
            with suppress(OSError, EOFError):
                reader, writer = await asyncio.open_connection(address, endpoint.port)
                with closing(writer):
                    return wrong_protocol(await reader.readexactly(GREETING_SIZE))
    return None


class SocketDialer:
    """Connects to one endpoint. Its options and TLS files are read up front, so a mistake shows at once."""

    def __init__(self, endpoint: BrokerAddress, tls: TlsOptions, handshake_seconds: float) -> None:
        self.endpoint = endpoint
        self._handshake_seconds = handshake_seconds
        self._wire_options = endpoint.wire_options()
        endpoint.is_like_activemq()  # needed only at the login, but a mistake in it should show now
        self._codec = _codec_class(endpoint, server=False)
        self._timeout = endpoint.options.seconds("connectionTimeout", HANDSHAKE_SECONDS) or float("inf")
        self._tls: ssl.SSLContext | None = None
        if endpoint.is_tls:
            verify = endpoint.options.flag("verifyHostName", tls.verify_host_name)
            verify = endpoint.options.flag("socket.verifyHostName", verify)
            self._tls = replace(tls, verify_host_name=verify).client_context()

    async def dial(self, io: IoThread, handler: LinkHandler, *, again: bool) -> Link:
        try:
            with anyio.fail_after(self._timeout):
                *others, last = await suspend(_resolve(self.endpoint.host))
            for address in others:
                try:
                    return await self._connect(io, handler, address)
                except OSError as error:
                    if isinstance(error, ssl.SSLError):
                        raise
            return await self._connect(io, handler, last)
        except TimeoutError:
            raise JmsConnectionError(f"no answer within {self._timeout:g}s") from None
        except ssl.SSLError as error:
            raise handshake_error(error) from None
        except OSError as error:
            if self._tls and isinstance(error, ConnectionResetError | BrokenPipeError):
                # No TlsError, which is final: a broker that is going down does the same.
                raise JmsConnectionError(
                    "the peer hung up in the TLS handshake. The port may not speak TLS, "
                    "or may want a client certificate (spring.activemq.ssl.cert-file)"
                ) from None
            raise JmsConnectionError(_reason(error) or "the peer closed the link") from None

    async def _connect(self, io: IoThread, handler: LinkHandler, address: str) -> Link:
        with anyio.fail_after(self._timeout):
            _, link = await io.loop.create_connection(
                lambda: SocketLink(io, self._codec(self._wire_options), lambda _: handler, self._handshake_seconds),
                address,
                self.endpoint.port,
                ssl=self._tls,
                server_hostname=self.endpoint.host if self._tls else None,
            )
        return link


class SocketServer:
    """A listening socket. `endpoint` has the port that was really bound."""

    def __init__(self, io: IoThread, endpoint: BrokerAddress) -> None:
        """Bind at once, on any thread. Clients wait in the backlog until `serve`."""
        self._io = io
        self._server: asyncio.Server | None = None
        family = socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET
        try:
            self._socket = socket.create_server((endpoint.host, endpoint.port), family=family, backlog=512)
        except OSError as error:
            raise JmsConnectionError(
                f"Cannot listen on {endpoint}: {_reason(error)}. Free that address, or choose another."
            ) from None
        # asyncio sets this only on sockets made with an explicit IPPROTO_TCP. Accepted ones inherit it.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.address: str = self._socket.getsockname()[0]
        self.endpoint = replace(endpoint, port=self._socket.getsockname()[1])
        io.descriptors.add(self._socket.fileno())

    async def serve(self, accept: Callable[[Link], LinkHandler], tls: TlsOptions) -> None:
        codec, options = _codec_class(self.endpoint, server=True), self.endpoint.wire_options()
        self._server = await self._io.loop.create_server(
            lambda: SocketLink(self._io, codec(options), accept),
            sock=self._socket,
            backlog=512,
            ssl=tls.server_context() if self.endpoint.is_tls else None,
            ssl_handshake_timeout=HANDSHAKE_SECONDS if self.endpoint.is_tls else None,
        )

    def close(self) -> None:
        """Stop listening. Links that were accepted stay open."""
        self._io.descriptors.discard(self._socket.fileno())
        if self._server is not None:
            self._server.close()
        self._socket.close()
