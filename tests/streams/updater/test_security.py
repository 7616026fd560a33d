"""Kafka over TLS and SASL, and Redis over TLS with a user."""

import base64
import json
import os
import ssl
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import redis

from renown_streams.ingest.envelopes.schema_registry import SchemaRegistry
from renown_streams.outage import OutageError
from scripts.harness.install import find_program
from scripts.harness.market import Market, run_cli
from scripts.harness.schema_registry import RegistryHandler, add_wire_header, run_schema_registry
from scripts.harness.servers import HOST, Kafka, Redis, find_free_port
from tests.streams.examples import generate_tasks, write_log
from tests.streams.updater.helpers import SCALE_OPTIONS, assert_converges_to

PASSWORD = "s3cret-for-tests"
# What docs/operations.md tells an operator to grant.
REDIS_RULES = "~renown:* +@read +@write +@transaction +@connection +eval -@dangerous +info"
SASL_SESSION_SECONDS = 2


def create_certificate(pem, *options):
    """Write a key and its certificate to `pem`, with no key identifiers, as older tools do."""
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={pem.stem}"]
    request += ["-addext", "subjectKeyIdentifier=none", "-addext", "authorityKeyIdentifier=none"]
    request += ["-config", os.devnull, "-days", "2", "-keyout", "-", *options]
    pem.write_bytes(subprocess.check_output([find_program("openssl"), *request]))
    return pem


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    pem = tmp_path_factory.mktemp("tls") / "authority.pem"
    return create_certificate(pem, "-addext", "basicConstraints=CA:TRUE")


@pytest.fixture(scope="module")
def certificate(authority):
    options = ("-CA", authority, "-addext", f"subjectAltName=IP:{HOST}")
    return create_certificate(authority.with_name("server.pem"), *options)


@pytest.fixture(scope="module")
def broker(tmp_path_factory, authority, certificate):
    security = "org.apache.kafka.common.security"
    plain = f'{security}.plain.PlainLoginModule required user_renown="{PASSWORD}";'
    settings = {
        **{f"ssl.{store}.type": "PEM" for store in ("keystore", "truststore")},
        "ssl.keystore.location": certificate,
        "ssl.truststore.location": authority,
        "connections.max.reauth.ms": 1000 * SASL_SESSION_SECONDS,
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512,OAUTHBEARER",
        # The broker's own validator of unsigned tokens checks their subject and their expiry.
        "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": (
            f"{security}.oauthbearer.OAuthBearerLoginModule required "
            'unsecuredLoginStringClaim_sub="broker";'
        ),
        "listener.name.sasl_ssl.plain.sasl.jaas.config": plain,
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": (
            f"{security}.scram.ScramLoginModule required;"
        ),
    }
    ports = {"SASL_SSL": find_free_port(), "SSL": find_free_port()}
    user = ("--add-scram", f"SCRAM-SHA-512=[name=renown,password={PASSWORD}]")
    with Kafka(tmp_path_factory.mktemp("kafka"), settings, ports, user) as server:
        yield server, ports


@pytest.fixture
def secured_market(broker, authority, certificate, tmp_path):
    """A market, the options that reach it over TLS, and the variables that they all need."""
    server, ports = broker
    tls = {"tls_port": find_free_port(), "tls_cert_file": certificate, "tls_key_file": certificate}
    with Redis(tmp_path / "redis", tls_auth_clients="no", **tls) as store:
        grant = ("ACL", "SETUSER", "renown", "on", f">{PASSWORD}", *REDIS_RULES.split())
        redis.Redis(port=store.port).execute_command(*grant)
        secret = tmp_path / "secret"
        secret.write_text(f"{PASSWORD}\n")
        url = f"rediss://renown@{HOST}:{tls['tls_port']}?ssl_ca_certs={authority}"
        shared = {"RENOWN_STORE_PASSWORD_FILE": secret, "RENOWN_KAFKA_CA_FILE": authority}

        def launch_updater(listener, **variables):
            options = (
                "--kafka",
                f"{HOST}:{ports[listener]}",
                "--store",
                url,
                "--log-level",
                "debug",
            )
            env = {name: str(value) for name, value in (shared | variables).items()}
            return market.launch_updater(*SCALE_OPTIONS, *options, env=env)

        with Market(server.address, store.url, tmp_path) as market:
            yield market, launch_updater


@pytest.mark.parametrize("mechanism", ["PLAIN", "scram-sha-512", "a client certificate"])
def test_the_updater_works_over_tls_and_logs_no_secret(secured_market, certificate, mechanism):
    market, launch = secured_market
    if mechanism == "a client certificate":
        updater = launch("SSL", RENOWN_KAFKA_CERT_FILE=certificate)
    else:
        login = {"RENOWN_KAFKA_USERNAME": "renown", "RENOWN_KAFKA_PASSWORD": PASSWORD}
        updater = launch("SASL_SSL", RENOWN_KAFKA_SASL=mechanism, **login)
    events = generate_tasks(100)
    market.send(events)
    assert_converges_to(market, events)
    assert updater.stop() == 0 and PASSWORD not in updater.output


def test_expiring_sasl_sessions_cause_no_pause(secured_market):
    market, launch = secured_market
    login = {"RENOWN_KAFKA_USERNAME": "renown", "RENOWN_KAFKA_PASSWORD": PASSWORD}
    updater = launch("SASL_SSL", **login).start()
    events = generate_tasks(50)
    for event in events:
        market.send([event])
        time.sleep(2.5 * SASL_SESSION_SECONDS / len(events))
    assert_converges_to(market, events)
    assert "paused" not in updater.output and "closed" not in updater.output


def create_token(lifetime_seconds):
    parts = ({"alg": "none"}, {"sub": "renown", "exp": time.time() + lifetime_seconds})
    encoded = (base64.urlsafe_b64encode(json.dumps(part).encode()).decode() for part in parts)
    return "".join(f"{part.rstrip('=')}." for part in encoded)


def test_the_updater_logs_in_with_a_token_from_a_file_that_is_renewed(secured_market, tmp_path):
    market, launch = secured_market
    file = tmp_path / "token"
    file.write_text(create_token(-600))
    login = {"RENOWN_KAFKA_SASL": "oauthbearer", "RENOWN_KAFKA_OAUTH_TOKEN_FILE": file}
    updater = launch("SASL_SSL", **login)
    assert "cannot connect to Kafka" in updater.wait_for_failure()
    secret = create_token(600)
    file.write_text(f"{secret}\n")
    updater.launch()
    events = generate_tasks(100)
    market.send(events)
    assert_converges_to(market, events)
    assert updater.stop() == 0 and secret not in updater.output


def test_a_token_is_fetched_once_from_an_identity_provider(
    broker, authority, certificate, tmp_path
):
    requests = []

    class Provider(BaseHTTPRequestHandler):
        def do_POST(self):
            login = base64.b64decode(self.headers["Authorization"].split()[1]).decode()
            requests.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200 if login == f"client:{PASSWORD}" else 401)
            self.end_headers()
            self.wfile.write(
                json.dumps({"access_token": create_token(600), "expires_in": 600}).encode()
            )

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    with HTTPServer((HOST, 0), Provider) as provider:
        provider.socket = tls.wrap_socket(provider.socket, server_side=True)
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        login = {
            "SSL_CERT_FILE": str(authority),
            "RENOWN_KAFKA_SASL": "OAUTHBEARER",
            "RENOWN_KAFKA_OAUTH_TOKEN_URL": f"https://{HOST}:{provider.server_port}/token",
            "RENOWN_KAFKA_OAUTH_SCOPE": "kafka",
            "RENOWN_KAFKA_OAUTH_EXTENSIONS": "logicalCluster=lkc1",
            "RENOWN_KAFKA_USERNAME": "client",
        }
        log = write_log(tmp_path / "log.jsonl", generate_tasks(5))
        publish = ("publish", log, "--kafka", f"{HOST}:{broker[1]['SASL_SSL']}")
        assert (
            "5 published"
            in run_cli(*publish, env=login | {"RENOWN_KAFKA_PASSWORD": PASSWORD}).stdout
        )
        assert requests == [b"grant_type=client_credentials&scope=kafka"]
        rejected = run_cli(*publish, env=login | {"RENOWN_KAFKA_PASSWORD": "wr0ng"}, check=False)
        assert "returned HTTP 401" in rejected.stderr and "wr0ng" not in rejected.stderr
        provider.shutdown()


def test_the_schema_registry_is_verified_against_the_authority(authority, certificate, monkeypatch):
    class Registry(RegistryHandler):
        def setup(self):
            self.request = tls.wrap_socket(self.request, server_side=True)
            super().setup()

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    value = add_wire_header(1, b'{"rating": 5}')
    with run_schema_registry({"ids/1": {"schemaType": "JSON", "schema": "{}"}}) as server:
        server.RequestHandlerClass = Registry
        url = server.url.replace("http:", "https:")
        with pytest.raises(OutageError, match="certificate verify failed"):
            SchemaRegistry(url).parse_value(value, (), "tasks")
        monkeypatch.setenv("SSL_CERT_FILE", str(authority))
        assert SchemaRegistry(url).parse_value(value, (), "tasks") == {"rating": 5}


def test_wrong_passwords_and_unknown_certificates_get_one_clear_message(secured_market):
    _, launch = secured_market
    login = {"RENOWN_KAFKA_USERNAME": "renown", "RENOWN_KAFKA_PASSWORD": "wr0ng"}
    without_ca = login | {"RENOWN_KAFKA_PASSWORD": PASSWORD, "RENOWN_KAFKA_CA_FILE": ""}
    bad_store = {"RENOWN_STORE_PASSWORD_FILE": "", "RENOWN_STORE_PASSWORD": "wr0ng"}
    for variables, expected_text in (
        (login, "SASL"),
        (without_ca, "certificate verify failed"),
        (bad_store, "rejected the credentials"),
    ):
        updater = launch("SASL_SSL", **variables)
        assert expected_text in updater.wait_for_failure()
        assert "wr0ng" not in updater.output and "Traceback" not in updater.output
