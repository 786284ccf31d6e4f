"""Real PostgreSQL and MariaDB servers, each on a free loopback port with its data in a scratch folder."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import psycopg
import pymysql
import pytest

from tests.programs import free_port, program, running

PASSWORD = "scratch-Pa55word"


class Server:
    """`url` reaches it as an administrator. `stop` and `start` keep its port and its data."""

    def __init__(self, folder):
        self.folder, self.data, self.port = folder, folder / "data", free_port()
        self.url = f"{self.driver}://lcdata:{PASSWORD}@127.0.0.1:{self.port}/{self.database}"
        self._process = ExitStack()
        # Neither server runs as root.
        self._account = {"cwd": folder}
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
            self._account |= {"user": "nobody", "group": folder.stat().st_gid, "extra_groups": []}

    def _run(self, *command):
        done = subprocess.run(command, capture_output=True, text=True, **self._account)
        assert done.returncode == 0, done.stdout + done.stderr

    def _write(self, name, text):
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o644)
        return self.folder / name

    def start(self):
        log = self.folder / "log"
        self._process.enter_context(running(self._command(), self.port, log, self._signal, **self._account))
        deadline = time.monotonic() + 60
        while True:  # the port opens before queries are taken
            try:
                return self.sql("SELECT 1")
            except (psycopg.OperationalError, pymysql.OperationalError):
                assert time.monotonic() < deadline, log.read_text()[-3000:]
                time.sleep(0.02)

    def stop(self):
        self._process.close()

    @contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    def restart(self):
        self.stop()
        self.start()

    def sql(self, query):
        """The rows of a query, as tuples, from a connection of its own."""
        with closing(self.connect()) as connection, connection.cursor() as cursor:
            cursor.execute(query)
            return list(cursor.fetchall()) if cursor.description else []


class Postgres(Server):
    driver, database = "postgres", "postgres"

    def create(self):
        self._run(
            *(program("initdb"), "--no-sync", "--no-locale", "-E", "UTF8", "-A", "scram-sha-256"),
            *("-U", "lcdata", "--pwfile", self._write("password", PASSWORD), "-D", self.data),
        )

    def _command(self):
        settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "fsync=off", "timezone=UTC"]
        settings += ["full_page_writes=off", "autovacuum=off"]  # tests leave hundreds of databases behind
        return [program("postgres"), "-D", self.data, "-p", str(self.port), *(f"--{s}" for s in settings)]

    def _signal(self, process):
        process.send_signal(signal.SIGINT)  # after SIGTERM it would wait for its clients

    def connect(self):
        return psycopg.connect(self.url, autocommit=True)

    @contextmanager
    def frozen(self):
        """Its sockets stay open, and nothing answers on them."""
        first = int((self.data / "postmaster.pid").read_text().split()[0])
        with closing(self.connect()) as last:
            os.kill(first, signal.SIGSTOP)  # so that it starts no more
            pids = [first, *(pid for [pid] in last.execute("SELECT pid FROM pg_stat_activity"))]
            try:
                for pid in pids:
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGSTOP)
                yield
            finally:
                for pid in pids:
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGCONT)

    def sessions(self):
        """The other clients: each one's id, and the query that it is running or None."""
        return dict(
            self.sql(
                "SELECT pid, CASE state WHEN 'active' THEN query END FROM pg_stat_activity "
                "WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
            )
        )

    def kill(self, session):
        self.sql(f"SELECT pg_terminate_backend({session}, 10000)")


class MariaDb(Server):
    driver, database = "mysql", "lcdata"

    def create(self):
        self._run(program("mariadb-install-db"), *self._options(), "--skip-test-db")

    def _options(self):
        small = ["--innodb-log-file-size=4M", "--innodb-buffer-pool-size=16M"]
        return ["--no-defaults", f"--datadir={self.data}", f"--tmpdir={self.folder}", *small]

    def _command(self):
        setup = (
            "CREATE DATABASE IF NOT EXISTS lcdata CHARACTER SET utf8mb4;\n"
            f"GRANT ALL ON *.* TO lcdata@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';\n"
        )
        return [
            *(program("mariadbd"), *self._options(), f"--init-file={self._write('setup.sql', setup)}"),
            *("--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={self.folder}/socket"),
            *("--skip-name-resolve", "--innodb-flush-log-at-trx-commit=0"),
        ]

    def _signal(self, process):
        process.terminate()

    def connect(self):
        account = {"user": "lcdata", "password": PASSWORD, "database": self.database, "ssl_disabled": True}
        return pymysql.connect(host="127.0.0.1", port=self.port, autocommit=True, **account)

    def sessions(self):
        others = "user = 'lcdata' AND id <> CONNECTION_ID()"
        return dict(self.sql(f"SELECT id, info FROM information_schema.processlist WHERE {others}"))

    def kill(self, session):
        self.sql(f"KILL CONNECTION {session}")


@contextmanager
def serving(kind):
    """A started `Postgres` or `MariaDb`, which is gone with its data after the block."""
    # Not under pytest's own folder, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="lcdata-db-") as folder:
        server = kind(Path(folder))
        server.create()
        try:
            server.start()
            yield server
        finally:
            server.stop()


@pytest.fixture(scope="session")
def postgres(database_server):
    return database_server(Postgres)


def new_database(postgres):
    """The URL of an empty database."""
    postgres.sql(f"CREATE DATABASE {(name := f'store_{uuid.uuid4().hex}')}")
    return f"{postgres.url.rpartition('/')[0]}/{name}"


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path, monkeypatch, no_real_credentials):
    """The test runs on each store. Gives its `store_path`."""
    path = str(tmp_path / "lcdata.db")
    if request.param == "postgres":
        path = new_database(request.getfixturevalue("postgres"))
    monkeypatch.setenv("LCDATA_STORE_PATH", path)
    return path


@pytest.fixture(scope="session")
def mariadb(database_server):
    return database_server(MariaDb)
