"""The benchmarks still run. Each checks its own results; no test looks at their times."""

import importlib
import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

BENCH = Path(__file__).parent.parent / "bench"


@pytest.mark.slow
def test_every_row_runs(tmp_path):
    printed = subprocess.check_output(
        [sys.executable, BENCH / "run.py", "--quick", "--out", tmp_path], text=True
    )
    rows = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert set(rows) == {file.stem for file in BENCH.glob("rows/[a-z]*.py")}
    assert all(row["timings"] or row["notes"] for row in rows.values())
    assert printed == (tmp_path / "results.md").read_text()


def test_an_unknown_row_is_refused():
    done = subprocess.run(
        [sys.executable, BENCH / "run.py", "--quick", "chian"], capture_output=True, text=True
    )
    assert done.returncode == 2 and "there is no row chian" in done.stderr


def test_an_unknown_commit_is_refused():
    done = subprocess.run(
        [sys.executable, BENCH / "run.py", "--quick", "--against", "no-such"], capture_output=True, text=True
    )
    assert done.returncode == 2 and "there is no commit no-such" in done.stderr


@pytest.fixture
def bench(monkeypatch):
    """Imports a module of the benchmark, and forgets it afterwards, since their names are common ones."""
    monkeypatch.syspath_prepend(BENCH)
    yield importlib.import_module
    for name, module in list(sys.modules.items()):
        if Path(getattr(module, "__dict__", {}).get("__file__") or "/").is_relative_to(BENCH):
            del sys.modules[name]


def test_the_earlier_python_imports_that_commit_from_any_folder(bench, tmp_path, monkeypatch):
    repository = tmp_path / "repository"
    (repository / "lcdata").mkdir(parents=True)
    (repository / "lcdata/__init__.py").touch()
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    for word in ("earlier", "later"):
        (repository / "lcdata/__main__.py").write_text(f"print('{word}')")
        subprocess.run([*git, "add", "."], check=True)
        subprocess.run([*git, "commit", "-qm", word], check=True)
    monkeypatch.setattr(bench("earlier"), "REPOSITORY", repository)
    python = bench("earlier").check_out("HEAD~", tmp_path).python
    assert subprocess.check_output([python, "-m", "lcdata"], cwd=repository, text=True) == "earlier\n"


def quiet(ms):
    return bytes(32 * ms)


@pytest.fixture
def clip(bench):
    """Three words of 200 ms each, a pause of 700 ms, and two more."""
    sound = random.Random(0).randbytes
    return bench("clips").clip_of(
        [("one two six", sound(32 * 600)), ("", quiet(700)), ("ten men?", sound(32 * 400))]
    )


@pytest.fixture
def transcription(bench, clip):
    transcriber = bench("transcriber")
    return lambda **query: transcriber.Transcription(transcriber.Library([clip]), query)


def said(messages):
    return [message["channel"]["alternatives"][0]["transcript"] for message in messages]


@pytest.mark.parametrize(
    ("first_ms", "last_ms", "text"),
    [(0, 190, ""), (0, 390, "one."), (0, 410, "one two."), (150, 900, "two six."), (1300, 1700, "ten men?")],
)
def test_the_transcriber_gives_only_the_words_that_it_received(transcription, clip, first_ms, last_ms, text):
    stream = transcription(endpointing="false")
    assert not list(stream.hear(bytes(14) + clip.pcm[32 * first_ms : 32 * last_ms] + quiet(10)))
    [result] = stream.finalize()
    assert said([result]) == [text] and result["is_final"] and result["from_finalize"]
    assert not list(stream.finalize())


def test_the_transcriber_gives_no_words_for_other_audio(transcription):
    stream = transcription()
    assert said([*stream.hear(random.Random(1).randbytes(32_000) + quiet(100)), *stream.finalize()]) == [""]


@pytest.mark.parametrize(
    ("query", "finals"),
    [
        ({}, [("one two six.", 0.61), ("ten men?", 1.71)]),
        ({"endpointing": "300"}, [("one two six.", 0.9), ("ten men?", 2.0)]),
        ({"endpointing": "800"}, [("one two six ten men?", 2.5)]),
    ],
)
def test_the_transcriber_ends_a_result_after_the_silence_that_was_asked_for(
    transcription, clip, query, finals
):
    results = list(transcription(**query).hear(clip.pcm + quiet(1000)))
    assert (
        list(zip(said(results), (round(r["start"] + r["duration"], 2) for r in results), strict=True))
        == finals
    )
    assert all(result["speech_final"] for result in results)


def test_the_transcriber_gives_an_interim_result_each_second(transcription, clip):
    results = list(transcription(endpointing="false", interim_results="true").hear(clip.pcm + quiet(400)))
    assert said(results) == ["one two six", "one two six ten men?"]
    assert not any(result["is_final"] for result in results)


@pytest.mark.parametrize(
    ("replies", "cut_off", "latency"),
    [
        ([(None, 0.5), ("ten men", 0.9)], False, 0.9),
        ([("two six", -0.2), ("ten men", 0.8)], True, 0.8),
        ([("two six", 0.1), ("ten men", 1.5)], True, 1.5),
        ([("two six", 0.1)], True, 8),
    ],
)
def test_a_reply_to_part_of_a_sentence_is_a_cut_off_and_no_answer(bench, clip, replies, cut_off, latency):
    script = bench("script")
    exchange = bench("speaking_caller").Exchange(clip, script.turn_for(clip.text), spoken_until=100)
    for words, after in replies:
        audio = script.audio(script.turn_for(words))[:640] if words else quiet(20)
        exchange.hear(audio, 100 + after)
    assert (exchange.cut_off, exchange.latency) == (cut_off, pytest.approx(latency))


def test_the_end_models_weights_are_those_that_its_training_gives(bench):
    training = bench("turn_taking.training")
    trained = training.train([example for file in training.FILES for example in training.examples_in(file)])
    shipped = json.loads(Path(training.end_model.__file__).with_suffix(".json").read_text())
    assert max(abs(trained.get(name, 0) - shipped.get(name, 0)) for name in trained | shipped) < 0.06
