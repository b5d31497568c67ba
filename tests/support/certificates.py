"""Throwaway certificates: a good one, and one for each reason to refuse."""

import ssl
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import trustme
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs12

from tests.support.jvm import STORE_PASSWORD

_LOOPBACK = ("localhost", "127.0.0.1")


@dataclass(frozen=True)
class Identity:
    """One certificate and its key, in each form that a program may want."""

    certificate: Path
    key: Path
    pem: Path  # the key and the certificate in one file
    key_store: Path  # PKCS12, under STORE_PASSWORD

    def server_context(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.pem)
        return context


class Certificates:
    """Writes the identities into a directory. `ca` (PEM) and `trust_store` (PKCS12) hold their issuer."""

    def __init__(self, directory):
        self._directory = Path(directory)
        authority = trustme.CA()
        self.ca = self._write("ca.pem", authority.cert_pem.bytes())
        trusted = pkcs12.PKCS12Certificate(x509.load_pem_x509_certificate(self.ca.read_bytes()), b"ca")
        self.trust_store = self._write("ca.p12", pkcs12.serialize_java_truststore([trusted], _encryption()))

        yesterday = datetime.now(UTC) - timedelta(days=1)
        self.good = self._identity("good", authority.issue_cert(*_LOOPBACK))
        self.expired = self._identity("expired", authority.issue_cert(*_LOOPBACK, not_after=yesterday))
        self.wrong_name = self._identity("wrong-name", authority.issue_cert("elsewhere.invalid"))
        self.unknown_ca = self._identity("unknown-ca", trustme.CA().issue_cert(*_LOOPBACK))
        self.client = self._identity("client", authority.issue_cert("client.invalid", common_name="client"))

    def _identity(self, name, issued):
        certificate, key = issued.cert_chain_pems[0].bytes(), issued.private_key_pem.bytes()
        key_store = pkcs12.serialize_key_and_certificates(
            name.encode(),
            serialization.load_pem_private_key(key, None),
            x509.load_pem_x509_certificate(certificate),
            None,
            _encryption(),
        )
        return Identity(
            certificate=self._write(f"{name}.crt", certificate),
            key=self._write(f"{name}.key", key),
            pem=self._write(f"{name}.pem", key + certificate),
            key_store=self._write(f"{name}.p12", key_store),
        )

    def _write(self, name, content):
        path = self._directory / name
        path.write_bytes(content)
        return path


def _encryption():
    # One round of key derivation: a cold JVM takes most of a second over the usual thousands.
    return serialization.PrivateFormat.PKCS12.encryption_builder().kdf_rounds(1).build(STORE_PASSWORD.encode())
