import os

import pytest

from lcdata.credentials import VARIABLES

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


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"CI skips nothing: {report.longrepr[2]}"
    return report
