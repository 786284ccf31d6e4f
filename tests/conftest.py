import json
import os
from pathlib import Path

import pytest
import trio

from lcdata.config.credentials import VARIABLES
from lcdata.providers.local import piper

PREFIXES = tuple({variable.partition("_")[0] + "_" for variable in VARIABLES.values()})


@pytest.fixture(autouse=True)
def no_real_credentials(monkeypatch, tmp_path_factory):
    for name in list(os.environ):
        if name.startswith((*PREFIXES, "LCDATA_", "OTEL_")) and name != "LCDATA_CACHE_DIR":
            monkeypatch.delenv(name)
    scratch = tmp_path_factory.mktemp("credentials") / "lcdataenv.json"
    scratch.write_text('{"environments": {}}')
    monkeypatch.setenv("LCDATA_CREDENTIALS_PATH", str(scratch))
    return scratch


@pytest.fixture(scope="session")
def steady_voice(tmp_path_factory):
    """The default voice without its noise, so that what Whisper hears of it is not left to chance."""
    real = trio.run(piper._fetch, piper.DEFAULT_VOICE)
    (voice := tmp_path_factory.mktemp("voice") / "steady.onnx").symlink_to(real)
    config = json.loads(Path(f"{real}.json").read_bytes())
    config["inference"] |= {"noise_scale": 0, "noise_w": 0}
    Path(f"{voice}.json").write_text(json.dumps(config))
    return str(voice)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    # A worker of a parallel run cannot send captured output that holds a lone surrogate.
    report.sections = [
        (name, text.encode(errors="backslashreplace").decode()) for name, text in report.sections
    ]
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"CI skips nothing: {report.longrepr[2]}"
    return report
