import runpy
import shutil
import subprocess
import sys
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import trio

from lcdata.errors import StepError
from lcdata.providers.local import cache, smart_turn
from lcdata.providers.local.threads import open_session

pytest.importorskip("faster_whisper")

from tests.voice.talking import SPEECH, silence

DETECTOR = smart_turn.SmartTurnDetector(None, None)
FILE = smart_turn.DEFAULT_MODEL.rpartition("/")[2]
PACKAGE = "pipecat/audio/turn/smart_turn"


@pytest.fixture(scope="module")
def extract(tmp_path_factory):
    """Extracts a file from the makers' wheel, since not every mirror of the hub has their model."""
    kept = cache.cache_dir() / "tests" / "pipecat-1.15.0.whl"
    if not kept.exists():
        wheels = tmp_path_factory.mktemp("wheels")
        download = ["pip", "download", "--quiet", "--no-deps", "--only-binary=:all:", "--dest", wheels]
        subprocess.run([sys.executable, "-m", *download, "pipecat-ai==1.15.0"], check=True)
        kept.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(next(wheels.iterdir()), kept.with_name(wheels.parent.name)).rename(kept)
    with zipfile.ZipFile(kept) as opened:
        yield partial(opened.extract, path=tmp_path_factory.mktemp("smart_turn"))


@pytest.fixture(scope="module")
def model(extract):
    return Path(extract(f"{PACKAGE}/data/{FILE}"))


async def test_it_is_downloaded_and_gives_what_its_makers_code_gives(extract, model, start_hub):
    features_of = runpy.run_path(extract(f"{PACKAGE}/_whisper_features.py"))[
        "compute_whisper_log_mel_features"
    ]
    session = open_session(model, 1)

    def by_its_makers(pcm):
        """The model is quantized, and its answer differs between processors, so no constant will do."""
        samples = np.frombuffer(pcm.rjust(len(silence(8)), b"\0"), "<i2") / np.float32(32768)
        return session.run(None, {"input_features": features_of(samples, do_normalize=True)[None]})[0].item()

    start_hub({"pipecat-ai/smart-turn-v3": {FILE: model.read_bytes()}})
    assert [need.fatal for need in DETECTOR.needs()] == [False]
    clips = [pcm + silence(0.2) for pcm in (SPEECH, SPEECH[:12000])]
    found = [await DETECTOR.end_of_turn(pcm) for pcm in clips]
    assert found == pytest.approx([by_its_makers(pcm) for pcm in clips], abs=0.1)
    assert DETECTOR.needs() == []


async def test_any_length_is_judged_and_a_cancel_is_no_failure(model):
    await DETECTOR.warm(str(model))
    with trio.move_on_after(0.001) as scope:
        await DETECTOR.end_of_turn(SPEECH, str(model))
    assert scope.cancelled_caught
    for pcm in (b"", SPEECH * 20):
        assert 0 <= await DETECTOR.end_of_turn(pcm, str(model)) <= 1


async def test_a_wrong_model_is_an_error_that_names_the_fix(tmp_path):
    assert "Give an .onnx file" in DETECTOR.needs("smart")[0].message
    (damaged := tmp_path / "damaged.onnx").write_text("no model")
    with pytest.raises(StepError, match="Cannot load the turn model"):
        await DETECTOR.warm(str(damaged))
