"""Encrypts what the journal stores, since that has the real values which history masks."""

import hashlib
import hmac
import os
import secrets
from contextlib import suppress
from tempfile import NamedTemporaryFile

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from lcdata.config.settings import Settings, state_folder
from lcdata.errors import StoreError
from lcdata.store.journal import UnreadableError

_NONCE_BYTES = 12


class Sealer:
    """AES-256-GCM. A value is bound to its `label`, so that no row can stand in for another."""

    def __init__(self, key: str) -> None:
        self._cipher = AESGCM(hmac.digest(key.encode(), b"lcdata journal 1", "sha256"))
        self._digest_key = hmac.digest(key.encode(), b"lcdata journal digests 1", "sha256")

    def seal(self, data: bytes, label: str) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, data, label.encode())

    def open(self, sealed: bytes, label: str) -> bytes:
        try:
            return self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], label.encode())
        except (InvalidTag, ValueError):
            raise UnreadableError(
                "the run's journal cannot be decrypted; start lcdata with the key that it had before, "
                "which is the setting journal_key, or else the file journal.key in state_path"
            ) from None

    def digest(self, data: bytes) -> str:
        return hmac.new(self._digest_key, data, hashlib.sha256).hexdigest()


def load_sealer(settings: Settings) -> Sealer:
    """Use `journal_key`, or else a key that is generated once. Blocks, and raises StoreError."""
    if settings.journal_key:
        return Sealer(settings.journal_key)
    if settings.cluster_url:  # each machine would generate a key of its own
        raise StoreError(
            "a durable run in a cluster needs the setting journal_key; "
            "give every front end and worker the same 32 or more random characters"
        )
    try:
        if not (file := state_folder(settings) / "journal.key").exists():
            # Linked into place, so that of two processes one wins, and none reads half a key.
            with NamedTemporaryFile("w", dir=file.parent) as new, suppress(FileExistsError):
                new.write(secrets.token_hex(32))
                new.flush()
                os.fsync(new.fileno())
                os.link(new.name, file)
        return Sealer(file.read_text().strip())
    except OSError as error:
        raise StoreError(
            f"cannot keep the journal's key in {settings.state_path}: {error.strerror}"
        ) from None
