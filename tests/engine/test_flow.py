import pytest
import trio

from tests.projects import call, finish, opened, pipeline


@pytest.fixture
def run(tmp_path):
    async def run(*steps, input=None, nodes=None, settings=None, **keys):
        async with opened(tmp_path, {"main": pipeline(*steps, **keys), **(nodes or {})}, settings) as project:
            record, run.events = await finish(project.start("main", input))
            run.seen = project.seen
            return record

    return run


def paths(record):
    return [step.path for step in record.steps]


async def test_steps_read_earlier_outputs_and_one_action_keeps_its_type(run, autojump_clock):
    record = await run(
        call(
            "a",
            "work",
            {"n": "{{.input.n}}", "both": "{{.input.a}}/{{.input.b}}", "list": [1, "{{.input.n}}"]},
        ),
        input={"n": 9007199254740993, "a": "x", "b": 1000000},
        output={"n": "{{.a.n}}", "both": "{{.a.both}}", "list": "{{.a.list}}", "absent": "{{.input.no}}"},
    )
    big = 9007199254740993
    assert record.output == {"n": big, "both": "x/1000000", "list": [1, big], "absent": None}


async def test_a_pipeline_without_output_gives_every_step_and_data_is_not_rendered(run, autojump_clock):
    record = await run(
        call("a", "echo", {"text": "{{.input.t}}"}),
        call("b", "echo", {"text": "{{.a.result}}!"}),
        input={"t": "{{.input.t}}"},
    )
    assert record.output == {"a": {"result": "{{.input.t}}"}, "b": {"result": "{{.input.t}}!"}}


@pytest.mark.parametrize(
    ("value", "taken"),
    [
        ("search", "search"),
        ("Search", "Search"),
        (" SEARCH\n", "search"),
        ('"Search"', "Search"),
        ('{"confidence": 1, "intent": "search"}', "search"),
        ('```json\n{"anything": "search"}\n```', "search"),
        ({"label": "Search", "n": 1}, "Search"),
        (3.0, "3"),
        (True, "true"),
        ("searching", "default"),
        (None, "default"),
    ],
)
async def test_switch_picks_a_case_which_runs_under_its_id(run, autojump_clock, value, taken):
    cases = {c: {"node": "echo", "input": {"text": c}} for c in ("search", "Search", "3", "true", "default")}
    record = await run({"id": "s", "switch": "{{.input.v}}", "cases": cases}, input={"v": value})
    assert record.output == {"s": {"result": taken}}
    assert [(step.id, step.node, step.path) for step in record.steps] == [("s", "echo", "s")]


async def test_switch_without_a_match_fails_and_names_the_value(run, autojump_clock):
    record = await run(
        {"id": "s", "switch": "{{.input.v}}", "cases": {"a": {"node": "work"}}}, input={"v": "b"}
    )
    assert (record.status, record.error_code) == ("failed", "no_case")
    assert 'step "s": no case matches "b"' in record.error


async def test_flow_nests_and_paths_say_where(run, autojump_clock):
    inner = {"id": "m", "map": {"over": [1, 2], "steps": [call("x", "echo", {"text": "{{.item}}"})]}}
    record = await run(
        {
            "id": "s",
            "switch": "{{.input.v}}",
            "cases": {"default": {"parallel": [{"id": "left", "steps": [inner]}, call("right", "sub")]}},
        },
        nodes={"sub": pipeline(call("deep", "echo", {"text": "d"}))},
        output={"left": "{{.s.left.results}}", "right": "{{.s.right.deep.result}}"},
    )
    assert record.output == {"left": [{"result": "1"}, {"result": "2"}], "right": "d"}
    assert {"s/left/m[1]/x", "s/right/deep"} < set(paths(record))


async def test_parallel_branches_run_together_and_their_chunks_tell_them_apart(run, autojump_clock):
    branches = [call(name, "writer", {"pieces": [name, name]}) for name in "ab"]
    record = await run({"id": "g", "parallel": branches}, output={"b": "{{.g.b.response}}"})
    assert (record.output, record.duration_ms) == ({"b": "bb"}, 2000)
    assert {(e.path, e.step_id, e.data) for e in run.events if e.event == "chunk"} == {
        ("g/a", "a", "a"),
        ("g/b", "b", "b"),
    }


async def test_a_failing_branch_cancels_its_siblings(run, autojump_clock):
    branches = [
        call("slow", "work", {"seconds": 9}),
        call("bad", "work", {"tag": "x", "fail": 1, "seconds": 1}),
    ]
    record = await run({"id": "g", "parallel": branches}, call("later", "work"))
    assert (record.error, record.duration_ms) == ('step "g/bad": x broke', 1000)
    assert {s.path: s.status for s in record.steps} == {
        "g": "failed",
        "g/slow": "cancelled",
        "g/bad": "failed",
    }


async def test_race_takes_the_first_success(run, autojump_clock):
    branches = [
        call("skipped", "work", **{"if": False}),
        call("bad", "work", {"tag": "bad", "fail": 1}),
        call("slow", "work", {"seconds": 9}),
        call("quick", "work", {"seconds": 2}),
    ]
    record = await run({"id": "r", "race": branches})
    assert (record.output, record.duration_ms) == ({"r": {"seconds": 2}}, 2000)
    ends = {step.id: step.status for step in record.steps}
    assert ends == {"r": "completed", "bad": "failed", "slow": "cancelled", "quick": "completed"}


async def test_race_fails_with_every_cause(run, autojump_clock):
    record = await run({"id": "r", "race": [call(n, "work", {"tag": n, "fail": 1}) for n in "ab"]})
    assert "a: a broke" in record.error and "b: b broke" in record.error


@pytest.mark.parametrize(("goal", "iterations", "satisfied"), [(2, 2, True), (9, 3, False)])
async def test_loop_sees_its_last_pass_and_keeps_its_ids(run, autojump_clock, goal, iterations, satisfied):
    grow = call("grow", "echo", {"text": "{{.grow.result}}{{.loop.index}}"})
    loop = {"max_iterations": 3, "until": "{{ge (len .grow.result) .input.goal}}", "steps": [grow]}
    record = await run({"id": "l", "loop": loop}, input={"goal": goal})
    assert record.output == {
        "grow": {"result": "012"[:iterations]},
        "l": {"iterations": iterations, "satisfied": satisfied},
    }
    assert paths(record)[:3] == ["l", "l[0]/grow", "l[1]/grow"]
    assert [e.index for e in run.events if e.event == "loop_iteration"] == list(range(iterations))


async def test_a_step_called_loop_hides_the_counter(run, autojump_clock):
    record = await run(
        call("loop", "work", {"index": "mine"}),
        {"id": "m", "map": {"over": [1], "node": "echo", "input": {"text": "{{.loop.index}}"}}},
    )
    assert record.output["m"] == {"results": [{"result": "mine"}]}


async def test_map_keeps_order_and_its_concurrency(run, autojump_clock):
    body = {"node": "work", "input": {"seconds": "{{.s}}", "at": "{{.loop.index}}"}}
    record = await run(
        {
            "id": "m",
            "map": {"over": "{{.input.list}}", "as": "s", "collect_as": "all", "concurrency": 3, **body},
        },
        input={"list": "[5, 1, 1, 1, 1, 1, 1]"},
        output={"all": "{{.all}}", "results": "{{.m.results}}"},
    )
    assert [item["at"] for item in record.output["all"]] == list(range(7))
    assert record.output["results"] == record.output["all"]
    assert (run.seen.most, record.duration_ms) == (3, 5000)
    assert [e.completed for e in run.events if e.event == "map_progress"] == list(range(1, 8))


async def test_one_failing_item_cancels_running_ones_and_waiting_ones_never_start(run, autojump_clock):
    items = [{"tag": n, "seconds": 1 if n == 2 else 5, "fail": int(n == 2)} for n in range(100)]
    given = {key: f"{{{{.item.{key}}}}}" for key in items[0]}
    record = await run({"id": "m", "map": {"over": items, "concurrency": 4, "node": "work", "input": given}})
    assert record.error == 'step "m[2]": 2 broke'
    assert sorted(run.seen.tags) == [0, 1, 2, 3]
    assert sorted(step.status for step in record.steps) == ["cancelled"] * 3 + ["failed"] * 2


async def test_map_tasks_follow_concurrency_and_not_the_items(tmp_path, autojump_clock):
    step = {"id": "m", "map": {"over": [0] * 500, "concurrency": 5, "node": "work", "input": {"seconds": 1}}}
    async with opened(tmp_path, {"main": pipeline(step)}) as project:
        before = trio.lowlevel.current_statistics().tasks_living
        project.start("main")
        await trio.sleep(2.5)
        assert trio.lowlevel.current_statistics().tasks_living - before == 1 + 5


@pytest.mark.parametrize(("over", "error"), [("words", "gave text"), ([1, 2, 3], "max_map_items")])
async def test_map_refuses_what_it_cannot_take(run, autojump_clock, over, error):
    step = {"id": "m", "map": {"over": "{{.input.over}}", "node": "work"}}
    assert error in (await run(step, input={"over": over}, settings={"max_map_items": 2})).error


@pytest.mark.parametrize(
    ("value", "runs"), [(True, True), ("yes", True), ([0], True), ("False", False), (0, False), (None, False)]
)
async def test_if_skips_a_step_whose_output_is_then_null(run, autojump_clock, value, runs):
    record = await run(call("a", "echo", {"text": "ran"}, **{"if": "{{.input.v}}"}), input={"v": value})
    assert record.output == {"a": {"result": "ran"} if runs else None}


async def test_a_faulty_template_fails_its_step_and_names_the_input(run, autojump_clock):
    record = await run(call("a", "echo", {"text": "{{toFloat .input.v}}"}), input={"v": "abc"})
    assert (record.error_code, record.steps[0].status) == ("template", "failed")
    assert 'step "a": in "text"' in record.error


async def test_nested_inputs_are_checked(run, autojump_clock):
    typed = {"type": "transform", "template": "{{add .input.n 1}}", "input": {"n": "int"}}
    step = call("a", "typed", {"n": "{{.input.n}}"})
    assert (await run(step, nodes={"typed": typed}, input={"n": "3"})).output == {"a": {"result": "4"}}
    record = await run(step, nodes={"typed": typed}, input={"n": "three"})
    assert record.error == 'step "a": typed: input "n": expected an integer, got "three"'


@pytest.mark.parametrize(("levels", "status"), [(32, "completed"), (33, "failed")])
async def test_recursion_behind_a_condition_ends_at_the_depth_limit(run, autojump_clock, levels, status):
    again = call("again", "main", {"n": "{{sub .input.n 1}}"}, **{"if": "{{gt .input.n 0}}"})
    record = await run(again, input={"n": levels})
    assert record.status == status
    assert status == "completed" or "max_depth" in record.error


async def test_growing_outputs_and_endless_steps_meet_their_limits(run):
    def looping(given):
        return {"id": "l", "loop": {"max_iterations": 10**9, "steps": [call("w", "work", given)]}}

    record = await run(looping({"a": "{{.w}}", "b": "{{.w}}"}), settings={"max_output_mb": 0.1})
    assert "max_output_mb" in record.error
    assert "max_steps" in (await run(looping({}), settings={"max_steps": 50})).error
    assert "nested" in (await run(looping({"a": "{{.w}}"}), settings={})).error


async def test_a_step_times_out_and_its_handler_replaces_its_output(run, autojump_clock):
    record = await run(
        call("a", "sub", timeout="1500ms", on_error="work"),
        nodes={"sub": pipeline(call("slow", "work", {"seconds": 9}))},
    )
    assert record.output == {"a": {"error": "timed out after 1.5s", "step_id": "a"}}
    assert [(step.path, step.status, step.error_code) for step in record.steps] == [
        ("a", "failed", "timeout"),
        ("a/slow", "cancelled", None),
        ("a/on_error", "completed", None),
    ]


@pytest.mark.parametrize("where", ["settings", "pipeline", "node", "switch"])
async def test_a_timeout_anywhere_fails_the_run_with_its_code(run, autojump_clock, where):
    def limit(here):
        return {"timeout": 2} if where == here else {}

    case = {"node": "slow", "input": {"seconds": 9}, "timeout": 5}
    record = await run(
        {"id": "s", "switch": "{{1}}", "cases": {"1": case}, **limit("switch")},
        nodes={"slow": {"type": "work", **limit("node")}},
        settings={"run_timeout": "2s"} if where == "settings" else None,
        **limit("pipeline"),
    )
    assert (record.status, record.error_code, record.duration_ms) == ("failed", "timeout", 2000)


async def test_retries_double_their_delay_and_honour_retry_after(run, autojump_clock):
    flaky = {"tag": "f", "fail": 3, "transient": True, "retry_after": 3}
    record = await run(call("a", "work", flaky, retry_count=3, retry_delay="2s"))
    times = [time for _, time in run.seen.started]
    waits = [later - earlier for earlier, later in zip(times, times[1:], strict=False)]  # noqa: RUF007
    assert record.status == "completed" and paths(record) == ["a"]
    assert waits[0] == 3 and 4 <= waits[1] <= 5 and 8 <= waits[2] <= 10
    assert [event.attempt for event in run.events if event.event == "retry"] == [2, 3, 4]


@pytest.mark.parametrize(
    ("given", "attempts"), [({"transient": True}, 3), ({}, 1), ({"transient": True, "chunk": "Hello"}, 1)]
)
async def test_only_transient_faults_are_retried_and_never_after_a_chunk(
    run, autojump_clock, given, attempts
):
    sub = pipeline(call("w", "work", {"fail": 9, **given}), retry_count=2)
    record = await run(call("a", "sub"), nodes={"sub": sub})
    assert record.status == "failed"
    assert paths(record) == ["a", "a/w", "a/w#2", "a/w#3"][: 1 + attempts]


async def test_a_handler_may_take_inputs_and_each_map_item_may_have_one(run, autojump_clock):
    handler = {"node": "echo", "input": {"text": "lost {{.item}}"}}
    body = {"node": "work", "input": {"tag": "{{.item}}", "fail": "{{.item}}"}, "on_error": handler}
    record = await run({"id": "m", "map": {"over": [0, 1], **body}})
    assert record.output["m"]["results"] == [{"tag": 0, "fail": 0}, {"result": "lost 1"}]


async def test_a_fault_in_a_node_type_fails_only_its_run(run, autojump_clock):
    record = await run(call("a", "writer"))
    assert (record.error_code, record.error) == ("internal", "step \"a\": unexpected KeyError: 'pieces'")
