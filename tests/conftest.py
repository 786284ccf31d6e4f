import functools
import gc
import itertools
import json
import os
import shutil
import signal
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import httpx
import pytest
import trio

from lcdata.config.credentials import VARIABLES
from lcdata.providers.local import piper, threads
from tests import tuning
from tests.forkserver import ForkServer

PREFIXES = tuple({variable.partition("_")[0] + "_" for variable in VARIABLES.values()})


def pytest_configure():
    # A shell's background job ignores SIGINT, and so would every process that the tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Without cached bytecode, each of the hundreds of processes that tests start would compile lcdata again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False
    tuning.apply()


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    gc.disable()  # importing the tests makes many objects and little garbage
    try:
        return (yield)
    finally:
        gc.freeze()  # else every full collection would walk all imported modules
        gc.enable()


@pytest.fixture(scope="session")
def credentials_folders(tmp_path_factory):
    """Keeps a folder for each test out of pytest's own, all of which every `mktemp` lists."""
    return tmp_path_factory.mktemp("credentials")


@pytest.fixture(autouse=True)
def no_real_credentials(monkeypatch, credentials_folders):
    for name in list(os.environ):
        if name.startswith((*PREFIXES, "LCDATA_", "OTEL_")) and name != "LCDATA_CACHE_DIR":
            monkeypatch.delenv(name)
    scratch = Path(tempfile.mkdtemp(dir=credentials_folders)) / "lcdataenv.json"
    scratch.write_text('{"environments": {}}')
    monkeypatch.setenv("LCDATA_CREDENTIALS_PATH", str(scratch))
    return scratch


@pytest.fixture(autouse=True)
def one_thread_for_each_model(no_real_credentials, monkeypatch):
    """The workers of a parallel run fill the cores, and llama.cpp's threads spin while they wait for one."""
    if "PYTEST_XDIST_WORKER" in os.environ:
        monkeypatch.setenv("LCDATA_LOCAL_THREADS", "1")


@pytest.fixture(autouse=True)
def untuned_where_measured(request, monkeypatch):
    if request.node.nodeid.startswith(tuning.UNTUNED_TESTS):
        tuning.undo(monkeypatch)


@pytest.fixture
def caplog(caplog, request):
    """A busy machine makes stalls, so only the tests of stalls see them in the log."""

    def is_wanted(record):
        return record.name != "lcdata.stalls" or request.path.name == "test_stalls.py"

    with caplog.filtering(is_wanted):
        yield caplog


@pytest.fixture(scope="session")
def shared_tls_context():
    """Like `httpx.create_ssl_context()`, but it reads the same certificates only once."""
    create = httpx.create_ssl_context
    cached = functools.cache(lambda *locations: create())
    return lambda: cached(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@pytest.fixture(autouse=True)
def certificates_read_once(request, monkeypatch, shared_tls_context):
    """Reading them takes 0.1 s in each project that makes a request. The tests of lcdata.net still do."""
    if not request.node.nodeid.startswith("tests/net/"):
        monkeypatch.setattr(httpx, "create_ssl_context", shared_tls_context)


@pytest.fixture(scope="session")
def steady_voice(tmp_path_factory):
    """The default voice without its noise, so that what Whisper hears of it is not left to chance."""
    real = trio.run(piper._fetch, piper.DEFAULT_VOICE)
    _save_optimized(real, optimized := tmp_path_factory.mktemp("optimized") / real.name)
    shutil.copy(f"{real}.json", optimized.parent)
    # A test depends on this being a link, whose target has other settings beside it.
    (voice := tmp_path_factory.mktemp("voice") / "steady.onnx").symlink_to(optimized)
    config = json.loads(Path(f"{real}.json").read_bytes())
    config["inference"] |= {"noise_scale": 0, "noise_w": 0}
    Path(f"{voice}.json").write_text(json.dumps(config))
    return str(voice)


def _save_optimized(model, path):
    """Optimizing the graph is three quarters of a load, and every process that speaks would repeat it."""
    for variable, value in threads.ENVIRONMENT.items():
        os.environ.setdefault(variable, value)
    import numpy  # noqa: F401  (first, as in `threads.open_session`)
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])


@pytest.fixture(scope="session")
def database_server():
    """A function that returns this process's one server of a kind, which it starts on first use.

    A fixture that test files import is set up once for each file, so it cannot own a shared server.
    """
    from tests.databases import serving  # the drivers are slow to import

    with ExitStack() as stack:
        yield functools.cache(lambda kind: stack.enter_context(serving(kind)))


@pytest.fixture(scope="session")
def popen():
    """A faster `subprocess.Popen` for Python programs: see `tests.forkserver`."""
    # Forks share their server's hash seed. With two servers, a result that depends on it still varies.
    with closing(ForkServer()) as first, closing(ForkServer()) as second:
        servers = itertools.cycle([first, second])
        yield lambda command, **options: next(servers).popen(command, **options)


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
