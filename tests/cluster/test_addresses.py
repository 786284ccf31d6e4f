"""The settings that say where the broker and the store are."""

import subprocess
import sys

import pytest

from lcdata.cluster.broker import open_broker
from lcdata.config.settings import load_settings
from lcdata.errors import ConfigError, StoreError
from tests.cluster.conftest import Valkey
from tests.programs import free_port, program
from tests.projects import write_project


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"store_path": "./lcdata.db"}, "a store_path that is a PostgreSQL URL"),
        ({"store_path": "mysql://x"}, "starts with postgresql://"),
        ({"cluster_url": "localhost"}, "must start with redis://"),
        ({"cluster_url": "redis://127.0.0.1:1/one"}, "a database by its number"),
        ({"cluster_url": "redis:///0"}, "must name a host"),
        ({"cluster_url": "redis://127.0.0.1:1?ssl_ca_certs=ca.pem"}, "its options can be only db"),
        ({"cluster_url": "rediss://127.0.0.1:1?ssl_ca_certs=gone.pem"}, "cannot load gone.pem"),
        ({"cluster_url": ""}, "needs cluster_url"),
    ],
)
def test_a_wrong_setting_is_named(cluster, settings, message):
    write_project(cluster.root, {}, cluster.settings | settings)
    done = subprocess.run(
        [sys.executable, "-m", "lcdata", "worker"], cwd=cluster.root, capture_output=True, text=True
    )
    assert done.returncode and message in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("setting", ["store_path", "cluster_url"])
def test_a_wrong_password_is_refused_and_not_shown(cluster, setting):
    write_project(
        cluster.root, {}, cluster.settings | {setting: cluster.settings[setting].replace("scratch", "x")}
    )
    done = subprocess.run(
        [sys.executable, "-m", "lcdata", "serve"], cwd=cluster.root, capture_output=True, text=True
    )
    assert done.returncode == 1 and setting in done.stderr
    assert "Traceback" not in done.stderr and "Pa55word" not in done.stderr


@pytest.mark.parametrize(("setting", "scheme"), [("store_path", "postgresql"), ("cluster_url", "redis")])
@pytest.mark.parametrize("password", ["Pa55/word=", "Pa55#word", "Pa55?word", "a@Pa55/word"])
def test_a_password_that_would_be_read_as_a_host_is_refused_and_not_shown(
    tmp_path, setting, scheme, password
):
    write_project(tmp_path, {}, {setting: f"{scheme}://me:{password}@127.0.0.1:1/0"})
    with pytest.raises(ConfigError, match="write / as %2F") as caught:
        load_settings(tmp_path)
    assert "Pa55" not in str(caught.value)


@pytest.fixture
def valkey(tmp_path):
    """It also listens with TLS, as "localhost", and on a Unix socket. The user "odd" has an odd password."""
    key, certificate, server = tmp_path / "key.pem", tmp_path / "cert.pem", Valkey(tmp_path)
    make = [program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key]
    name = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
    subprocess.run([*make, *name, "-out", certificate], check=True, capture_output=True)
    server.tls_port = free_port()
    server.start(
        *("--tls-port", str(server.tls_port), "--tls-key-file", key, "--tls-cert-file", certificate),
        *("--tls-ca-cert-file", certificate, "--unixsocket", "socket"),
        *("--user", "odd", "on", ">p@ss/w#rd", "~*", "+@all"),
    )
    yield server
    server.stop()


async def test_each_form_of_address_reaches_its_database(valkey, tmp_path):
    login = "odd:p%40ss%2Fw%23rd@"
    files = (
        f"ssl_ca_certs={tmp_path}/cert.pem&ssl_certfile={tmp_path}/cert.pem&ssl_keyfile={tmp_path}/key.pem"
    )
    for number, url in {
        1: f"valkey://{login}127.0.0.1:{valkey.port}/1",
        2: f"rediss://{login}localhost:{valkey.tls_port}/2?{files}",
        3: f"unix://{login}{tmp_path}/socket?db=3",
    }.items():
        async with open_broker(url, "front/0") as broker:
            await broker.enqueue("r", str(number), b"{}")
        assert valkey.ask("-n", str(number), "KEYS", "lcdata:ticket:*") == [f"lcdata:ticket:{number}"]


@pytest.mark.parametrize(
    ("host", "trusted", "why"), [("127.0.0.1", 1, "mismatch"), ("localhost", 0, "self.signed")]
)
async def test_a_certificate_must_be_trusted_and_for_that_host(valkey, tmp_path, host, trusted, why):
    url = f"rediss://{host}:{valkey.tls_port}" + f"?ssl_ca_certs={tmp_path}/cert.pem" * trusted
    with pytest.raises(StoreError, match=why):
        async with open_broker(url, "front/0"):
            pass
