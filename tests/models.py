"""The smallest real models, for tests that run llm, stt and tts nodes.

from tests.models import small_models  # noqa: F401

pytestmark = pytest.mark.usefixtures("small_models")
"""

import importlib.util
import json
import re
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
QUESTION = ROOT / "examples/question.wav"  # "Why is the sky blue?"
DEFAULTS = {
    "llm": {"provider": "local", "model": "HuggingFaceTB/SmolLM2-135M-Instruct"},
    "stt": {"provider": "local", "model": "openai/whisper-tiny"},
}


@pytest.fixture
def small_models(no_real_credentials, monkeypatch, tmp_path_factory, request):
    """Nodes that name no model use the small ones, in child processes too. Gives the credentials file."""
    if not all(map(importlib.util.find_spec, ("faster_whisper", "piper", "xllamacpp"))):
        pytest.skip("needs the local extra")
    defaults = DEFAULTS | {"tts": {"provider": "local", "voice_id": request.getfixturevalue("steady_voice")}}
    no_real_credentials.write_text(json.dumps({"environments": {"default": {"defaults": defaults}}}))
    # Speech is saved in the temporary folder, where nothing else would remove it.
    clips = str(tmp_path_factory.mktemp("clips"))
    monkeypatch.setenv("TMPDIR", clips)
    monkeypatch.setattr(tempfile, "tempdir", clips)
    return no_real_credentials


def words(text):
    """What is left of a text after it has been spoken and heard."""
    return re.findall(r"[a-z0-9']+", text.lower())


def chunks(events, kind):
    return [event for event in events if event.kind == kind]
