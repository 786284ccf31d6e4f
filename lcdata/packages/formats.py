"""The documents: a package, a registry's index, and the record of what is installed."""

import base64
import codecs
import hashlib
import json
import re
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from lcdata.config.documents import check_depth
from lcdata.errors import InputError
from lcdata.workspace.editing import check_name, check_paths

KIND, SUFFIX = "redstring-agent", ".redstring-agent"
PACKAGE_FORMAT = INDEX_FORMAT = RECORD_FORMAT = 1
MAX_BYTES, MAX_FILES = 50_000_000, 5000

_NUMBER, _LABELS = r"(0|[1-9][0-9]{0,8})", r"[0-9A-Za-z-]{1,30}(?:\.[0-9A-Za-z-]{1,30}){0,2}"
_VERSION = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-({_LABELS}))?(?:\+{_LABELS})?")

Hash = Annotated[str, Meta(pattern=r"^sha256:[0-9a-f]{64}\Z")]
NodeFiles = dict[str, dict[str, bytes]]  # node -> path in its folder -> content
S = TypeVar("S", bound=Struct)


class Benchmark(Struct, frozen=True, kw_only=True):
    runs: int
    failed: int
    p50_ms: float
    p90_ms: float


class Measurements(Struct, frozen=True, kw_only=True):
    """The results of a package's test cases on its publisher's machine."""

    cases: int
    passed: int
    median_ms: float
    input_tokens: int
    output_tokens: int
    benchmark: Benchmark | None = None
    models: list[str]  # those that were really called
    mocked_cases: int
    machine: str
    date: str
    lcdata: str


class Listing(Struct, frozen=True, kw_only=True):
    """A package's metadata, which a registry's index repeats."""

    name: str
    version: str
    type: str = ""
    description: str = ""
    author: str = ""
    results: Measurements | None = None
    hash: Hash

    def __post_init__(self) -> None:
        check_name(self.name)
        version_key(self.version)

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


class Package(Struct, frozen=True):
    listing: Listing
    nodes: NodeFiles
    content: bytes  # the whole file


class Index(Struct, kw_only=True):
    format_version: int = INDEX_FORMAT
    packages: list[Listing]


class Release(Struct, frozen=True):
    """A version of a package that was installed, and the registry that it came from."""

    version: str
    hash: Hash
    registry: str = ""


class InstallRecord(Struct, kw_only=True):
    format_version: int = RECORD_FORMAT
    packages: dict[str, Annotated[list[Release], Meta(min_length=1)]] = {}  # the last is the installed one
    nodes: list[str] = []  # those that packages added, and so may delete


class _File(Struct, omit_defaults=True, forbid_unknown_fields=True):
    text: str | None = None
    base64: bytes | None = None


class _Contents(Struct):
    nodes: dict[str, dict[str, _File]]


class _FormatKey(Struct):
    format: str | None = None


def version_key(version: str) -> tuple[Any, ...]:
    """Return a Semantic Versioning sort key, whose second item is false for a pre-release."""
    if (parts := _VERSION.fullmatch(version)) is None:
        raise InputError(f'"{version:.60}" is no semantic version, such as 1.2.0')
    labels = [(0, int(label)) if label.isdecimal() else (1, label) for label in (parts[4] or "").split(".")]
    return tuple(map(int, parts.group(1, 2, 3))), not parts[4], labels


def is_package(content: bytes) -> bool:
    try:
        return msgspec.json.decode(content.removeprefix(codecs.BOM_UTF8), type=_FormatKey).format == KIND
    except (ValueError, RecursionError, msgspec.DecodeError):
        return False


def write_package(metadata: dict[str, Any], nodes: NodeFiles) -> Package:
    document = {"format": KIND, "format_version": PACKAGE_FORMAT, **msgspec.to_builtins(metadata)}
    document["nodes"] = {
        name: {path: _encode_file(content) for path, content in files.items()}
        for name, files in nodes.items()
    }
    return read_package(encode(document | {"hash": _hash_of(document)}))


def read_package(content: bytes) -> Package:
    """Parse a package, and check its hash, names and limits. Raises InputError."""
    document = _decode(content, PACKAGE_FORMAT)
    if document.get("format") != KIND:
        raise InputError(f'it is no package: its "format" is not "{KIND}"')
    if document.get("hash") != _hash_of(document):
        raise InputError("its content does not match its hash: it was damaged or changed after its export")
    listing = _convert(document, Listing)
    nodes = {
        check_name(name): {path: file.base64 or (file.text or "").encode() for path, file in files.items()}
        for name, files in _convert(document, _Contents).nodes.items()
    }
    for name, files in nodes.items():
        check_paths(files)
        if forbidden := [path for path in files if not may_be_packaged(name, path)]:
            raise InputError(f"a package may not hold {name}/{forbidden[0]}")
    paths = [*nodes, *(f"{name}/{path}" for name, files in nodes.items() for path in files)]
    if len(paths) - len(nodes) > MAX_FILES or len(nodes) > MAX_FILES:
        raise InputError(f"it has more than {MAX_FILES} files")
    if len({path.casefold() for path in paths}) < len(paths):
        raise InputError("it has names that differ only in letter case")
    if listing.name not in nodes:
        raise InputError(f'it lacks its own node "{listing.name}"')
    return Package(listing, nodes, content)


def may_be_packaged(node: str, path: str) -> bool:
    """Whether a package may hold this file of a node: credentials and Python's caches are excluded."""
    credentials = path.rpartition("/")[2].casefold() in ("env.json", "lcdataenv.json")
    return path == f"{node}.json" or not (credentials or "__pycache__" in path)


def read_index(content: bytes) -> Index:
    return _convert(_decode(content, INDEX_FORMAT), Index)


def read_record(content: bytes) -> InstallRecord:
    return _convert(_decode(content, RECORD_FORMAT), InstallRecord)


def encode(document: Any) -> bytes:
    return msgspec.json.format(msgspec.json.encode(document), indent=2) + b"\n"


def _encode_file(content: bytes) -> dict[str, str]:
    try:
        if b"\0" not in content:
            return {"text": content.decode()}
    except UnicodeError:
        pass
    return {"base64": base64.b64encode(content).decode()}


def _hash_of(document: dict[str, Any]) -> str:
    """Hash the JSON values, so that a change of line endings or indentation does not alter the hash."""
    rest = {key: value for key, value in document.items() if key != "hash"}
    canonical = json.dumps(rest, sort_keys=True, separators=(",", ":"))
    return f"sha256:{hashlib.sha256(canonical.encode()).hexdigest()}"


def _decode(content: bytes, newest: int) -> dict[str, Any]:
    if len(content) > MAX_BYTES:
        raise InputError(f"it is larger than {MAX_BYTES // 1_000_000} MB")
    try:
        document = msgspec.json.decode(content.removeprefix(codecs.BOM_UTF8), type=dict[str, Any])
        check_depth(document)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise InputError(f"it is not a valid JSON object: {error}") from None
    if type(version := document.get("format_version")) is not int or version < 1:
        raise InputError('it has no "format_version", so lcdata did not write it')
    if version > newest:
        raise InputError(f"a newer lcdata wrote it (format {version}); upgrade lcdata")
    return document


def _convert(document: dict[str, Any], kind: type[S]) -> S:
    try:
        return msgspec.convert(document, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"it is malformed: {error!s:.300}") from None
