"""TLS contexts for the client and for the embedded broker."""

import ssl
from dataclasses import dataclass, field
from pathlib import Path

from jmsframework.model.errors import ConfigurationError, TlsError


def handshake_error(error: ssl.SSLError) -> TlsError:
    if isinstance(error, ssl.SSLCertVerificationError):
        return TlsError(
            f"its certificate was refused: {error.verify_message.rstrip('.')}. "
            "Check the host name, the certificate's dates and spring.activemq.ssl.ca-file"
        )
    return TlsError(
        f"the TLS handshake failed ({error.reason}). Check that the port speaks TLS, "
        "and whether it wants a client certificate (spring.activemq.ssl.cert-file)"
    )


@dataclass(frozen=True, slots=True, kw_only=True)
class TlsOptions:
    """PEM files. A client with no `ca_file` trusts the system's; a broker with one demands client certificates."""

    ca_file: Path | str | None = None
    cert_file: Path | str | None = None
    key_file: Path | str | None = None
    key_password: str | None = field(default=None, repr=False)
    verify_host_name: bool = True

    def client_context(self) -> ssl.SSLContext:
        """The context for connecting to a broker. Raises ConfigurationError if a file cannot be loaded."""
        context = self._context(ssl.Purpose.SERVER_AUTH)
        context.check_hostname = self.verify_host_name
        return context

    def server_context(self) -> ssl.SSLContext:
        """The context for the embedded broker's connectors. With a `ca_file`, clients must show a certificate."""
        if not self.cert_file:
            raise ConfigurationError(
                "A TLS connector needs a certificate. Set spring.activemq.embedded.ssl.cert-file and key-file."
            )
        context = self._context(ssl.Purpose.CLIENT_AUTH)
        if self.ca_file:
            context.verify_mode = ssl.CERT_REQUIRED
        return context

    def _context(self, purpose: ssl.Purpose) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(purpose, cafile=self.ca_file)
        except OSError as error:
            raise ConfigurationError(
                f"Cannot load the CA file {self.ca_file}: {error}. It must hold certificates in PEM form."
            ) from None
        if self.key_file and not self.cert_file:
            raise ConfigurationError(f"The key {self.key_file} has no certificate. Set cert-file beside key-file.")
        if self.cert_file:
            try:
                # With no password at all, OpenSSL would ask for one on the terminal.
                context.load_cert_chain(self.cert_file, self.key_file, self.key_password or "")
            except OSError as error:
                raise ConfigurationError(
                    f"Cannot load the certificate {self.cert_file} with the key {self.key_file or 'in it'}: "
                    f"{error}. Both must be in PEM form, and an encrypted key needs its key-password."
                ) from None
        return context
