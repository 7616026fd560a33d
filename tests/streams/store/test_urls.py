"""A password in a URL may contain any character, and is never printed."""

from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from renown_models.errors import RenownError
from renown_streams.doctor.store_checks import check_store
from renown_streams.ingest.envelopes.schema_registry import SchemaRegistry
from renown_streams.kafka.connection import Connection
from renown_streams.outage import OutageError
from renown_streams.store.connect import connect
from renown_streams.store.metadata import StoreSeed
from renown_streams.urls import Url
from scripts.harness.servers import HOST, find_free_port

SPECIAL_PASSWORDS = [
    f"xyzzy{character}plugh"
    for character in ("/", "#", "?", "[", "]", "@", ":", ",", " ", "?a=", "@h/1?")
]


def assert_password_hidden(message):
    assert "xyzzy" not in str(message) and "plugh" not in str(message)


@given(st.text("a1/#?[]@:,=&+ \\é"), st.sampled_from(["", "/3", "?ssl_ca_certs=/a@b.pem"]))
def test_any_password_is_parsed_and_omitted_from_the_name(password, suffix):
    url = Url.parse(f"rediss://me:{password}@db.test:6380{suffix}")
    assert (url.username, url.password) == ("me", password)
    assert str(url) == f"rediss://db.test:6380{suffix.partition('?')[0]}"


def test_redis_accepts_special_characters_literally_or_escaped(redis_server, redis_client):
    redis_client.execute_command("ACL SETUSER", "me", "on", "+@all", "~*", ">a/b")
    for password in SPECIAL_PASSWORDS:
        redis_client.execute_command("ACL SETUSER", "me", f">{password}".replace(" ", "%"))
    for password in ("a%2Fb", *(password.replace(" ", "%25") for password in SPECIAL_PASSWORDS)):
        with closing(connect(f"redis://me:{password}@{HOST}:{redis_server.port}/1")) as store:
            assert store.read_raw_metadata()[0].values == {}
            assert store.name == f"{redis_server.url}/1"


@pytest.mark.parametrize(
    "template",
    [
        *(f"redis{kind}://me:{{}}@{{}}" for kind in ("", "s", "+cluster", "+sentinel")),
        "redis+sentinel://:{}@{}/name",
        "redis://{1}?password={0}&plugh=1",
        "redis://:{}@{}/zero",
        "redis://:{}@{}0000",
        "redis://me:{}",
        "redis:/:{}@{}",
        "me:{}@{}",
        "valkey://:{}@{}",
    ],
)
def test_no_error_about_a_store_prints_its_password(template):
    for password in SPECIAL_PASSWORDS[:5] if template.endswith("me:{}") else SPECIAL_PASSWORDS:
        location = template.format(password, f"{HOST}:{find_free_port()}")
        with pytest.raises(RenownError) as error, closing(connect(location, create=True)) as store:
            store.read_raw_metadata()
        assert_password_hidden(error.value)
        assert_password_hidden(check_store(location, StoreSeed()))


@pytest.mark.parametrize("password", SPECIAL_PASSWORDS)
def test_no_error_about_a_registry_or_a_broker_prints_its_password(password):
    address = f"me:{password}@{HOST}:{find_free_port()}"
    with pytest.raises(OutageError, match=f"at http://{HOST}") as error:
        SchemaRegistry(f"http://{address},http://{address}").parse_value(
            b"\0\0\0\0\1..", [], "tasks"
        )
    assert_password_hidden(error.value)
    for create_client in (lambda: SchemaRegistry(address), lambda: Connection(address)):
        with pytest.raises(RenownError) as error:
            create_client()
        assert_password_hidden(error.value)
