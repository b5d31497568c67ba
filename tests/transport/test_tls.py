"""TLS in the client, against both brokers, and on the embedded broker."""

import random

import pytest
from cryptography.hazmat.primitives import serialization

from jmsframework import BrokerService, ConfigurationError, JmsConnectionError, TlsError, TlsOptions
from tests.support.activemq import ADMIN
from tests.support.brokers import application_at, collector, template_at
from tests.support.ports import HOST, free_port
from tests.support.waiting import wait_until

LOGIN = {"user": ADMIN.name, "password": ADMIN.password}
CLIENT_HELLO = b"\x16\x03"


@pytest.fixture
def serve(name, certificates):
    """Starts an embedded broker with an identity, and gives the URL of its one connector."""
    brokers = []

    def serve(scheme="ssl", identity=certificates.good, **tls):
        tls = TlsOptions(cert_file=identity.certificate, key_file=identity.key, **tls)
        brokers.append(broker := BrokerService(name, persistent=False, tls=tls))
        broker.start()
        return broker.add_connector(f"{scheme}://{HOST}:0")

    yield serve
    for broker in brokers:
        broker.stop()


@pytest.fixture(params=["embedded", "activemq"])
def url_for(request, serve, certificates):
    def url_for(scheme):
        if request.param == "embedded":
            return serve("ssl", ca_file=certificates.ca) if scheme == "client-auth" else serve(scheme)
        attribute = {"tcp": "url", "client-auth": "client_auth_url"}.get(scheme, f"{scheme.replace('+', '_')}_url")
        return getattr(request.getfixturevalue("secured_activemq"), attribute)

    return url_for


def round_trip(url, name, **ssl):
    with template_at(url, ssl=ssl, **LOGIN) as template:
        template.send(name, "through TLS")
        return template.receive_and_convert(name)


@pytest.mark.parametrize("scheme", ["ssl", "nio+ssl", "stomp+ssl"])
def test_messages_cross_encrypted_and_the_link_comes_back(url_for, certificates, proxy, name, scheme):
    link, (listener, seen) = proxy(url_for(scheme)), collector(name)
    in_the_clear, large = link.cut_on(b"confidential"), "confidential" * 50_000
    with application_at(link.url, listener, ssl={"ca-file": certificates.ca}, **LOGIN) as app:
        app.template.send(name, large)
        wait_until(lambda: seen)
        link.reset()
        app.template.send(name, "after")
        wait_until(lambda: "after" in seen)

    assert seen[0] == large
    assert not in_the_clear.is_set()


@pytest.mark.parametrize("scheme", ["tcp", "ssl"])
def test_a_message_of_many_slices_crosses_whole_with_another_behind_it(serve, certificates, name, scheme):
    payloads = [random.Random(1).randbytes(12_000_000), b"behind"]
    with template_at(serve(scheme), ssl={"ca-file": certificates.ca}) as template:
        template.send_all(name, payloads)
        assert [message.body for message in template.browse(name)] == payloads


@pytest.mark.parametrize("scheme", ["ssl", "stomp+ssl"])
@pytest.mark.parametrize(
    ("identity", "reason"),
    [("expired", "has expired"), ("unknown_ca", "unable to get local issuer"), ("wrong_name", "mismatch")],
)
def test_a_bad_certificate_is_refused_with_the_reason(serve, certificates, name, scheme, identity, reason):
    url = serve(scheme, getattr(certificates, identity))
    with pytest.raises(TlsError, match=reason) as refused:
        application_at(url, ssl={"ca-file": certificates.ca}).start()
    assert url in str(refused.value)


def test_under_failover_one_bad_certificate_does_not_hide_a_good_broker(serve, certificates, name):
    tls = TlsOptions(cert_file=certificates.expired.pem)
    with BrokerService(f"{name}-expired", persistent=False, tls=tls) as expired:
        bad = expired.add_connector(f"ssl://{HOST}:0")
        assert round_trip(f"failover:({bad},{serve()})?randomize=false", name, ca_file=certificates.ca) == "through TLS"
        with pytest.raises(TlsError, match="has expired"):
            round_trip(f"failover:({bad},ssl://{HOST}:{free_port()})", name, ca_file=certificates.ca)


def test_without_a_ca_file_a_private_authority_is_not_trusted(url_for, name):
    with pytest.raises(TlsError, match="ca-file"):
        round_trip(url_for("ssl"), name)


@pytest.mark.parametrize(
    ("query", "ssl"),
    [("verifyHostName=false", {}), ("socket.verifyHostName=false", {}), ("", {"verify-host-name": False})],
)
def test_the_name_check_can_be_turned_off_but_the_issuer_check_stays(serve, certificates, name, query, ssl):
    url = f"{serve(identity=certificates.wrong_name)}?{query}"
    assert round_trip(url, name, ca_file=certificates.ca, **ssl) == "through TLS"
    with pytest.raises(TlsError, match="issuer"):
        round_trip(url, name, **ssl)


def test_a_client_certificate_gets_in_and_its_lack_is_named(url_for, certificates, name):
    url, trust, client = url_for("client-auth"), {"ca_file": certificates.ca}, certificates.client
    assert round_trip(url, name, cert_file=client.certificate, key_file=client.key, **trust) == "through TLS"
    for identity in ({}, {"cert_file": certificates.unknown_ca.pem}):
        with pytest.raises(JmsConnectionError, match="client certificate"):
            round_trip(url, name, **identity, **trust)


def test_an_encrypted_key_needs_its_password_which_is_never_shown(serve, certificates, tmp_path, name):
    key, locked = serialization.load_pem_private_key(certificates.client.key.read_bytes(), None), tmp_path / "key"
    encryption = serialization.BestAvailableEncryption(b"hunter2")
    locked.write_bytes(key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption))
    url = serve(ca_file=certificates.ca)
    files = {"ca_file": certificates.ca, "cert_file": certificates.client.certificate, "key_file": locked}

    assert round_trip(url, name, key_password="hunter2", **files) == "through TLS"
    with pytest.raises(ConfigurationError, match="key-password") as refused:
        round_trip(url, name, key_password="hunter3", **files)
    assert "hunter" not in str(refused.value) + repr(TlsOptions(key_password="hunter2"))


@pytest.mark.parametrize(("port", "scheme"), [("tcp", "ssl"), ("ssl", "tcp")])
def test_tls_at_one_end_only_is_named(url_for, certificates, name, port, scheme):
    with pytest.raises(JmsConnectionError, match="TLS"):
        round_trip(url_for(port).replace(port, scheme, 1), name, ca_file=certificates.ca)


def test_a_peer_that_hangs_up_in_the_handshake_is_named(serve, certificates, proxy, name):
    link = proxy(serve())
    link.cut_on(CLIENT_HELLO)
    with pytest.raises(JmsConnectionError, match="hung up in the TLS handshake"):
        round_trip(link.url, name, ca_file=certificates.ca)


def test_a_java_key_store_in_place_of_pem_is_named(certificates):
    with pytest.raises(ConfigurationError, match=r"ca\.p12.*PEM"):
        template_at(f"ssl://{HOST}:1", ssl={"ca-file": certificates.trust_store})


def test_a_key_without_its_certificate_is_named(certificates):
    with pytest.raises(ConfigurationError, match="Set cert-file"):
        template_at(f"ssl://{HOST}:1", ssl={"key-file": certificates.client.key})
