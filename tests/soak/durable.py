"""Kills a server again and again while durable runs write to a ledger. None may be lost, or write twice."""

import time
from collections import Counter, defaultdict, deque
from contextlib import ExitStack

import trio
from msgspec.json import decode

from tests.loopback import serve
from tests.projects import call, pipeline
from tests.servers import bearer
from tests.soak import audit
from tests.soak.client import Connection
from tests.soak.host import hosting

CLIENTS = 8
MOST_UNPAID = 200
GIVE_UP = 60  # seconds without progress
SETTINGS = {"run_history": 10**7, "run_history_mb": 10**5}
WRITES = ("reserve", "pay")
ADMIN = bearer("operator", admin=True)["Authorization"]


def nodes(url):
    """Each order writes twice. In between, one in ten waits for a person, and one in ten sleeps."""

    def write(step, after):
        return call(step, "post", {"order": "{{.input.order}}", "step": step, "after": after})

    body = {name: f"{{{{.input.{name}}}}}" for name in ("order", "step", "after")}
    return {
        "post": {"type": "http", "url": url, "body": body, "fail_on_error": True},
        "order": pipeline(
            write("reserve", 0),
            {"id": "ok", "if": "{{.input.asks}}", "wait": {"prompt": "Pay?", "input": {"approved": "bool"}}},
            {"id": "nap", "if": "{{.input.sleeps}}", "sleep": "200ms"},
            write("pay", "{{.reserve.json.receipt}}"),
            output={step: f"{{{{.{step}.json.receipt}}}}" for step in WRITES},
        ),
    }


class Ledger:
    """The target of the writes. It takes a repeated one like any other."""

    def __init__(self, random):
        self.entries, self.count, self._random = defaultdict(list), 0, random
        self.paid, self.written = set(), trio.Event()

    async def handle(self, request, reply):
        self.count += 1
        entry = request.json() | {"receipt": self.count}
        self.entries[entry["order"], entry["step"]].append(entry)
        if entry["step"] == "pay":
            self.paid.add(entry["order"])
        self.written.set()
        self.written = trio.Event()
        await trio.sleep(self._random.uniform(0, 0.02))
        await reply.send(entry)


class Office:
    """The clients that place the orders, and the person who answers their waits."""

    def __init__(self, ledger, count):
        self.ledger, self.ids = ledger, [f"order-{number}" for number in range(count)]
        self.unsent, self.unconfirmed = deque(enumerate(self.ids)), set()
        self.answers, self.records = Counter(), {}

    async def place_orders(self, connection):
        """An order is sent again only if its answer was lost, and never once it was acknowledged."""
        while self.unsent:
            if len(self.ids) - len(self.unsent) - len(self.ledger.paid) > MOST_UNPAID:
                await trio.sleep(0.02)
                continue
            number, id = self.unsent.popleft()
            input = {"order": id, "asks": number % 10 == 3, "sleeps": number % 10 == 7}
            try:
                request = {"input": input, "run_id": id, "detach": True}
                status, body = await connection.ask("/api/nodes/order/run", request)
            except BaseException:
                self.unconfirmed.add(id)
                self.unsent.appendleft((number, id))
                raise
            assert status == 202 or (status == 409 and id in self.unconfirmed), (status, body)

    async def answer_waits(self, connection):
        while True:
            status, body = await connection.ask("/api/waits")
            assert status == 200, body
            for wait in decode(body)["waits"]:
                kind, answer = self._answer_to(wait)
                request = answer | {"path": wait["path"], "detach": True}
                status, body = await connection.ask(f"/api/runs/{wait['run_id']}/resume", request)
                assert status in (200, 202), (wait, status, body)
                self.answers[kind] += 1
            await trio.sleep(0.1)

    def _answer_to(self, wait):
        if wait["reason"] != "in_doubt":
            return "approvals", {"input": {"approved": True}}
        if entries := self.ledger.entries.get((wait["run_id"], wait["path"])):
            return "writes in doubt that had happened", {"output": {"status": 200, "json": entries[0]}}
        return "writes in doubt that had not", {"action": "repeat"}

    async def read_records(self, connection):
        deadline = trio.current_time() + GIVE_UP
        for id in self.ids:
            while (found := await connection.ask(f"/api/runs/{id}"))[0] == 200:
                self.records[id] = record = decode(found[1])
                if record["ended_at"] or trio.current_time() > deadline:
                    break
                await trio.sleep(0.05)

    async def reach(self, writes):
        """Return whether the ledger came to have so many different writes."""
        while len(self.ledger.entries) < writes:
            with trio.move_on_after(GIVE_UP) as waiting:
                await self.ledger.written.wait()
            if waiting.cancelled_caught:
                return False
        return True


def audit_orders(ids, records, entries):
    """Each order completed, wrote each thing once, and passed on the very receipts that the ledger gave."""
    for id in ids:
        record, written = records.get(id), {step: entries.get((id, step), []) for step in WRITES}
        if record is None:
            yield f"{id} was lost"
        elif record["status"] != "completed":
            yield f"{id} is {record['status']}: {record['error'] or record['waiting']}"
        elif any(len(found) != 1 for found in written.values()):
            yield f"{id} did not write each thing once: {written}"
        else:
            receipts = {step: entry["receipt"] for step, [entry] in written.items()}
            if record["output"] != receipts or written["pay"][0]["after"] != receipts["reserve"]:
                yield f"{id} gave {record['output']}, but the ledger has {written}"


async def _work_until(host, office, writes, kill_delay):
    """Kill the server after so many writes, and return True. With no delay, or a hang, read the records."""

    async def using(work):
        with Connection(host.port, ADMIN) as connection:
            await work(connection)

    async with trio.open_nursery() as nursery:
        for work in (office.answer_waits, *[office.place_orders] * CLIENTS):
            nursery.start_soon(using, work)
        reached = await office.reach(writes)
        if reached and kill_delay is not None:
            await trio.sleep(kill_delay)
            host.kill()
        else:
            await using(office.read_records)
        nursery.cancel_scope.cancel()
    return reached and kill_delay is not None


async def soak(root, count, kills, random):
    """Return what is wrong after so many runs and kills."""
    office, faults, began = Office(ledger := Ledger(random), count), [], time.monotonic()
    total, killed = len(WRITES) * count, 0
    moments = [(writes, random.uniform(0, 0.02)) for writes in sorted(random.sample(range(1, total), kills))]
    async with serve(ledger.handle) as target:
        for writes, delay in [*moments, (total, None)]:
            with ExitStack() as stack:
                starting = hosting(root, nodes(target.url), {}, **SETTINGS)
                host = await trio.to_thread.run_sync(stack.enter_context, starting)
                was_killed = await _work_until(host, office, writes, delay)
            await target.wait_closed()  # the ledger now has all that the server had sent
            log = host.log()
            faults += [*audit.stalls(log), *(f"an error: {line}" for line in log if line["level"] == "error")]
            if not was_killed:
                break
            killed += 1
    print(f"{count} durable runs made {ledger.count} writes under {killed} kills", end=" ")
    print(f"in {time.monotonic() - began:.0f} s:", dict(office.answers))
    return [*audit_orders(office.ids, office.records, ledger.entries), *faults]
