"""`lcdata.json`, and the `LCDATA_<KEY>` variables that override it."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal, get_origin

import msgspec
from msgspec import Meta, Struct

from lcdata.config.credentials import passwords_in
from lcdata.config.documents import Place, parse_fenced_json, read_json, read_struct
from lcdata.config.durations import Duration
from lcdata.errors import ConfigError

# A URL's host ends at the first of / ? #, so the start of such a password would be looked up, and shown.
_UNESCAPED_PASSWORD = re.compile(r"://([^?]*[/#][^?]*|[^/]*\?[^=]*)@")
_BACKCHANNEL = (
    "mm-hm",
    "uh-huh",
    "mm",
    "hmm",
    "okay",
    "ok",
    "yeah",
    "yes",
    "right",
    "alright",
    "sure",
    "I see",
    "got it",
)
SETTINGS_FILE = "lcdata.json"
MB = 1_000_000

Positive = Annotated[int, Meta(ge=1)]
Count = Annotated[int, Meta(ge=0)]
Megabytes = Annotated[float, Meta(gt=0)]
Rate = Annotated[float, Meta(ge=0, le=1e9)]


class Price(Struct, frozen=True, kw_only=True):
    """What a model costs, in US dollars. `mtok` is a million tokens."""

    input_mtok: Rate | None = None
    output_mtok: Rate | None = None
    cached_mtok: Rate | None = None  # else as other input
    cache_write_mtok: Rate | None = None  # else as other input
    audio_second: Rate | None = None
    character: Rate | None = None
    search: Rate | None = None


class Settings(Struct, frozen=True, kw_only=True):
    nodes_path: str = "./nodes"
    credentials_path: str = ""
    env: str = "default"
    log_level: Literal["debug", "info", "warn", "warning", "error"] = "info"
    run_timeout: Duration = Duration(300)
    allow_private_hosts: list[str] = []
    authoring_allow: list[str] | str = []
    registries: list[str] = []

    event_buffer_mb: Megabytes = 64
    max_output_mb: Megabytes = 32
    max_record_mb: Megabytes = 256
    max_upload_mb: Megabytes = 50
    max_audio_duration: Duration = Duration(3600)
    max_map_items: Positive = 100_000
    max_rows: Positive = 100_000
    max_steps: Positive = 1_000_000
    max_depth: Annotated[int, Meta(ge=1, le=64)] = 32
    max_cost: Annotated[float, Meta(gt=0)] | None = None
    # By "provider/model" or "provider". A string names the vendor, or "vendor/model", whose price applies.
    prices: dict[str, Price | str] = {}

    voice_min_speech: Duration = Duration(0.15)
    voice_pause: Duration = Duration(0.16)
    voice_silence: Duration = Duration(0.6)
    voice_max_silence: Duration = Duration(2.5)
    voice_backchannel: list[str] = msgspec.field(default_factory=lambda: list(_BACKCHANNEL))
    voice_dtmf_pause: Duration = Duration(2.5)
    voice_pre_roll: Duration = Duration(0.3)
    voice_max_utterance: Duration = Duration(60)
    voice_idle: Duration = Duration(300)
    voice_history: Count = 40
    max_conversations: Positive = 100

    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8080
    jwt_secret: str = ""
    require_jwt: bool = True
    cors_origins: list[str] = []
    max_concurrent_runs: Positive = 10
    max_queued_runs: Count = 1000
    max_queued_mb: Megabytes = 256
    rate_limit_rps: Annotated[float, Meta(ge=0)] = 0
    rate_limit_burst: Count = 0
    store_path: str = "./lcdata.db"
    run_history: Count = 10_000
    run_history_mb: Megabytes = 1000
    keep_prompts: bool = True
    conversation_history: Count = 10_000
    conversation_history_mb: Megabytes = 5000
    state_path: str = "./.lcdata"
    journal_key: str = ""
    public_url: str = ""
    max_body_mb: Megabytes = 16
    replay_buffer_mb: Megabytes = 64
    audio_store_mb: Megabytes = 1000
    audio_ttl: Duration = Duration(3600)
    shutdown_grace: Duration = Duration(10)
    keep_alive: Duration = Duration(5)
    send_timeout: Duration = Duration(60)

    cluster_url: str = ""
    cluster_lease: Duration = Duration(15)

    def secrets(self) -> list[str]:
        return [
            self.jwt_secret,
            self.journal_key,
            *passwords_in(self.store_path),
            *passwords_in(self.cluster_url),
        ]


def is_postgres(store_path: str) -> bool:
    return store_path.startswith(("postgres://", "postgresql://"))


def load_settings(root: Path) -> Settings:
    """Load the project's settings, resolving each `*_path` against `root`. Raises ConfigError."""
    if not root.is_dir():
        raise ConfigError(f"the project folder {root} does not exist")
    file = root / SETTINGS_FILE
    place = Place(str(file))
    raw = read_json(file, place) if file.exists() else None
    settings = read_struct(raw or {}, Settings, place)
    changes = {}
    for field in msgspec.structs.fields(Settings):
        variable = f"LCDATA_{field.name.upper()}"
        value = getattr(settings, field.name)
        if text := os.environ.get(variable):
            parse = {list: _parse_list, dict: _parse_object}.get(get_origin(field.type) or str)
            given = parse(text) if parse else text
            override = read_struct({field.name: given}, Settings, Place(variable, place.problems))
            value = getattr(override, field.name)
        if field.name in ("store_path", "cluster_url") and _UNESCAPED_PASSWORD.search(value):
            (place / field.name).error("in a URL's password, write / as %2F, ? as %3F and # as %23")
        elif field.name == "store_path" and "://" in value:
            if not is_postgres(value):
                (place / field.name).error("must be a file's path, or a URL that starts with postgresql://")
        elif field.name.endswith("_path") and value:
            value = str(root / os.path.expanduser(value))
        changes[field.name] = value
    place.require_clean()
    given_names = {
        name for name in changes if name in (raw or {}) or os.environ.get(f"LCDATA_{name.upper()}")
    }
    if "voice_silence" in given_names and "voice_max_silence" not in given_names:
        changes["voice_max_silence"] = Duration(0)  # whoever sets the silence keeps the fixed rule
    return Settings(**changes)


def _parse_list(text: str) -> object:
    try:
        return parse_fenced_json(text)
    except ValueError:
        return [item.strip() for item in text.split(",") if item.strip()]


def _parse_object(text: str) -> object:
    try:
        return parse_fenced_json(text)
    except ValueError:
        return text  # which is then reported as not being an object


def state_folder(settings: Settings) -> Path:
    """Return the private folder for generated files, creating it if needed. Blocks."""
    folder = Path(settings.state_path)
    if not folder.is_dir():
        folder.mkdir(0o700, parents=True, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
    return folder
