"""What is installed: a record, and each package as it came, in a hidden folder among the nodes.

The copies tell a local edit from an update's change, and make a rollback need no registry.
"""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from lcdata.agents.packages.formats import SUFFIX, Package, Record, Release, encode, read_package, read_record
from lcdata.agents.packages.transport import read_file, write_file
from lcdata.errors import ConfigError, InputError

KEPT_RELEASES = 5


class Installed:
    def __init__(self, nodes_folder: Path) -> None:
        self.folder = nodes_folder / ".packages"
        self._file = self.folder / "installed.json"
        if self.folder.is_symlink():
            raise ConfigError(f"{self.folder} is a link, and packages write only inside the nodes folder")
        try:
            self.record = read_record(read_file(self._file)) if self._file.exists() else Record()
        except InputError as error:
            raise ConfigError(f"{self._file}: {error}") from None

    def release(self, name: str) -> Release | None:
        return self.record.packages[name][-1] if name in self.record.packages else None

    def copy_of(self, release: Release) -> Package | None:
        """None if it is lost or damaged. Every difference then counts as a local edit."""
        with suppress(InputError):
            package = read_package(read_file(self._place(release.hash)))
            return package if package.listing.hash == release.hash else None
        return None

    def write(self, record: Record, packages: Iterable[Package]) -> None:
        self.folder.mkdir(exist_ok=True)
        for package in packages:
            write_file(self._place(package.listing.hash), package.content)
        write_file(self._file, encode(record))
        wanted = {self._place(release.hash) for releases in record.packages.values() for release in releases}
        with suppress(OSError):  # the install is complete, and a stale copy does no harm
            for stale in set(self.folder.glob(f"*{SUFFIX}")) - wanted:
                stale.unlink()

    def _place(self, hash: str) -> Path:
        return self.folder / f"{hash.removeprefix('sha256:')[:20]}{SUFFIX}"
