"""Resolves a node's `connection`. It may hold a password, so no error quotes it unless it is a bare name."""

import re
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Literal
from urllib.parse import parse_qs, unquote

from msgspec import Struct

from lcdata.config.credentials import WHERE, passwords_in
from lcdata.errors import StepError, did_you_mean, missing_extra

Driver = Literal["sqlite", "postgres", "mysql"]

MEMORY = ":memory:"
DRIVERS: dict[str, Driver] = {
    "sqlite": "sqlite",
    "sqlite3": "sqlite",
    "postgres": "postgres",
    "postgresql": "postgres",
    "mysql": "mysql",
    "mariadb": "mysql",
}
_PACKAGES = {"postgres": "psycopg", "mysql": "pymysql"}  # by the extra, which has the driver's name
_PATTERNS: dict[Driver, re.Pattern[str]] = {
    "sqlite": re.compile(r"sqlite3?:(?://)?(?!.*@)|file:(?://)?(?!.*@)"),
    "postgres": re.compile(r"postgres(?:ql)?://|(?:host|hostaddr|port|dbname|user|password|sslmode) *="),
    "mysql": re.compile(r"(?:mysql|mariadb)://|(?:.*@)?(?:tcp|unix)\(|.*@(?:tcp)?/"),
}
_NAME = re.compile(r"[\w-]+")


class Address(Struct, frozen=True):
    driver: Driver
    target: str  # a URL, a DSN or an absolute path
    read_only: bool

    def __repr__(self) -> str:
        return f"Address({self.driver})"


def resolve(
    written: str, driver: Driver | None, read_only: bool, named: Mapping[str, str], root: Path, folder: Path
) -> Address:
    """Resolve a name, URL or path, or raise StepError. Blocks. `root` is the project, `folder` the node's."""
    if written not in named and _NAME.fullmatch(written):
        raise StepError(
            f'there is no connection "{written}" in "dbConnections" of {WHERE}{did_you_mean(written, named)}',
            "missing_credentials",
        )
    target = named.get(written, written).strip()
    detected = next((name for name, pattern in _PATTERNS.items() if pattern.match(target)), None)
    if detected and driver and detected != driver:
        raise StepError(f'"driver" is {driver}, but the connection is for {detected}', "config")
    if detected is None and (driver == "postgres" or not target or "://" in target):
        raise malformed_error()
    driver = detected or driver or "sqlite"
    if driver != "sqlite":
        if not find_spec(_PACKAGES[driver]):
            raise missing_extra(driver, f"A {driver} connection")
        return Address(driver, target, read_only)
    if detected is None and passwords_in(target):
        raise malformed_error()
    path, _, options = (_PATTERNS["sqlite"].sub("", target, 1) if detected else target).partition("?")
    read_only = read_only or parse_qs(options).get("mode") == ["ro"]
    if path == MEMORY:
        return Address(driver, path, read_only)
    file = Path(unquote(path) if detected else path).expanduser()
    beside_node = written not in named and (folder / file).is_file()
    file = ((folder if beside_node else root) / file).absolute()
    return Address(driver, str(file), read_only or file.suffix == ".sql")


def malformed_error() -> StepError:
    return StepError(
        "the connection is not understood; write postgres://USER:PASSWORD@HOST:PORT/NAME, the same with "
        "mysql://, or a SQLite path, and percent-encode any @ / ? # % in the password",
        "config",
    )
