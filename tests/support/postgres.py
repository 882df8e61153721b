"""A private, password-protected PostgreSQL server on a free loopback port."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from functools import cached_property
from pathlib import Path

import psycopg
from sqlalchemy import URL

from tests.support.installation import open_database, require_dependency

# Like a production server, and unlike SQLite, it has a language collation and a non-UTC time zone.
INITDB_OPTIONS = (
    "--encoding=UTF8 --locale=C --locale-provider=icu --icu-locale=en-US --no-sync --auth=scram-sha-256"
)
CONFIGURATION = """
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
timezone = 'Asia/Kolkata'
fsync = off
full_page_writes = off
shared_buffers = 32MB
"""
# Runs when its standard input closes, so it cleans up even after `kill -9` of the tests.
CLEANUP_SCRIPT = 'read _; "$0" stop --pgdata "$1/data" --mode immediate; rm -rf "$1"'


def find_bin_directory():
    """Debian installs the server's programs outside the PATH."""
    candidates = [
        *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True),
        shutil.which("initdb"),
    ]
    return Path(require_dependency(candidates[0], "postgresql")).resolve().parent


class PostgresServer:
    """A context manager. `stop` and `start` preserve the port and the databases."""

    def __init__(self):
        self.programs = find_bin_directory()
        self.user = "layerspectra"
        self.secret = secrets.token_hex(8)  # unchanged by URL encoding, so tests can search output for it
        self.password = f"{self.secret}@:/ %2F#?'$"
        # PostgreSQL refuses to run as root.
        self._account = {"user": "nobody", "group": "nogroup", "extra_groups": []} if os.getuid() == 0 else {}

    def __enter__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="layerspectra-postgres-"))
        if self._account:
            shutil.chown(self.directory, "nobody")
        self._cleanup_process = subprocess.Popen(
            ["sh", "-c", CLEANUP_SCRIPT, self.programs / "pg_ctl", self.directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            cwd="/",
            **self._account,
        )
        self._run_program(
            "initdb", *INITDB_OPTIONS.split(), "-U", self.user, "--pwfile", self._write_password_file()
        )
        with socket.create_server(("127.0.0.1", 0)) as probe_socket:
            self.port = probe_socket.getsockname()[1]
        with (self.directory / "data/postgresql.conf").open("a") as configuration:
            configuration.write(f"{CONFIGURATION}port = {self.port}\n")
        self.start()
        return self

    def __exit__(self, *_):
        self._cleanup_process.communicate(timeout=60)

    def start(self):
        self._run_program("pg_ctl", "start", "--log", self.directory / "log.txt")

    def stop(self, mode="fast"):
        """Stop the server. The mode `immediate` simulates a crash."""
        self._run_program("pg_ctl", "stop", "--mode", mode)

    def restart(self, mode="fast"):
        self.stop(mode)
        self.start()

    def create_database(self, migrated=True):
        """Return the URL of a new database without runs, and unless `migrated` without tables."""
        name = f"test_{secrets.token_hex(6)}"
        self.execute(f"CREATE DATABASE {name} TEMPLATE {self._template if migrated else 'template0'}")
        return self.get_url(name)

    def get_url(self, name):
        url = URL.create("postgresql+psycopg", self.user, self.password, "127.0.0.1", self.port, name)
        return url.render_as_string(hide_password=False)

    def execute(self, statement, database="postgres"):
        login = {"host": "127.0.0.1", "port": self.port, "user": self.user, "password": self.password}
        with psycopg.connect(dbname=database, autocommit=True, **login) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    @cached_property
    def _template(self):
        url = self.create_database(migrated=False)
        with tempfile.TemporaryDirectory() as home, open_database(home, url) as database:
            self.execute(
                "DELETE FROM homes", name := database.engine.url.database
            )  # each copy binds its own home
            return name

    def _write_password_file(self):
        (path := self.directory / "password").write_text(self.password)
        if self._account:
            shutil.chown(path, "nobody")
        return path

    def _run_program(self, program, *arguments):
        command = [self.programs / program, *arguments, "--pgdata", self.directory / "data"]
        process = subprocess.run(command, capture_output=True, text=True, cwd="/", **self._account)
        assert process.returncode == 0, process.stdout + process.stderr
