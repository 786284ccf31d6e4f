"""Large changes take few statements, and the index of words agrees with the nodes."""

import random
import sys
from contextlib import aclosing
from functools import partial
from pathlib import Path

import pytest

from lcdata.store import open_database, vectors
from lcdata.store.graphs import recall, words, writer
from lcdata.store.graphs.operations import AddEdge, AddNode, DeleteNode, MergeNodes, UpdateNode
from lcdata.store.graphs.rows import MIGRATIONS, Rows
from tests.databases import postgres, store  # noqa: F401

WORDS = ["owl", "vole", "night", "café", "猫"]


@pytest.fixture
async def database(store):  # noqa: F811
    async with aclosing(await open_database(store, "knowledge", MIGRATIONS)) as opened:
        yield opened


def contents(db):
    rows = Rows(db, "g")
    return rows.nodes("ORDER BY id"), rows.edges("ORDER BY id")


def check_words(db):
    rows = Rows(db, "g")
    nodes = rows.nodes("ORDER BY id DESC")
    for word in WORDS:
        expected = [node.id for node in nodes if word in node.description.split()]
        assert words.newest_with_word(rows, word, 1000) == expected
        assert words.newest_with_word(rows, word, 3) == expected[:3]
        assert words.filter_by_word(rows, word, [node.id for node in nodes]) == expected


async def test_large_batches_and_their_undoing_take_few_statements(database):
    def counted(work, db):
        count, here = 0, sys.getprofile()

        def note(frame, event, callee):
            nonlocal count
            count += event == "c_call" and callee == db.execute
            count += event == "call" and frame.f_code is getattr(db.execute, "__code__", None)

        sys.setprofile(note)
        try:
            work(db)
        finally:
            sys.setprofile(here)
        assert count
        return count

    names, states = [f"n{number}" for number in range(1200)], []
    for batch in (
        [AddNode(name=name, description="An owl") for name in names],
        [AddEdge(source=name, target=names[at // 2]) for at, name in enumerate(names)],
        [AddEdge(source="n1", target="n2", label=name) for name in names],
        [UpdateNode(name=name, description="A vole") for name in names],
        [MergeNodes(name=name, into="n0") for name in names[600:]],
        [DeleteNode(name=name) for name in names[:600]],
    ):
        assert await database.write(partial(counted, partial(writer.apply, name="g", batch=batch))) < 30
        states.append(await database.read(contents))
    assert states.pop() == ([], [])
    for state in reversed(states):
        assert await database.write(partial(counted, partial(writer.undo, name="g"))) < 30
        assert await database.read(contents) == state


async def test_the_index_of_words_follows_random_changes_across_its_pages(database):
    rng = random.Random(1)
    for _ in range(40):
        names = [f"n{rng.randrange(60)}" for _ in range(6)]
        batch = [AddNode(name=name, description=" ".join(rng.sample(WORDS, 2))) for name in names]
        batch.append(rng.choice([DeleteNode(name=names[0]), MergeNodes(name=names[0], into=names[1])]))
        await database.write(
            partial(writer.apply, name="g", batch=batch, positions=dict.fromkeys(names, (0, 0)))
        )
        if rng.random() < 0.2:
            await database.write(partial(writer.undo, name="g"))
        await database.execute("UPDATE graphs SET last_id = last_id + ? RETURNING 1", [rng.choice([0, 3000])])
        await database.read(check_words)


async def test_the_words_of_the_first_format_are_migrated(store):  # noqa: F811
    def fill(db):
        for line in Path(__file__).with_name("knowledge-1.sql").read_text().splitlines():
            if line.startswith('INSERT INTO "graph'):
                db.execute(line)
        db.executemany(
            "INSERT INTO graph_words VALUES ('sky', 'far', ?)", [[n] for n in (3, 4095, 4096, 9000)]
        )
        db.execute("UPDATE graphs SET last_id = 9000")

    def found(word, db):
        return [node.name for node, _ in recall.search(Rows(db, "sky"), f"the {word}", None, 5)]

    async with aclosing(await open_database(store, "knowledge", MIGRATIONS[:1])) as first:
        await first.write(fill)
    async with aclosing(await open_database(store, "knowledge", MIGRATIONS)) as database:
        far = await database.read(lambda db: words.newest_with_word(Rows(db, "sky"), "far", 9))
        assert far == [9000, 4096, 4095, 3] and await database.read(partial(found, "moons")) == ["Moon"]
        await database.write(partial(writer.undo, name="sky"))
        assert await database.read(lambda db: words.newest_with_word(Rows(db, "sky"), "moon", 9)) == []
        assert await database.read(partial(found, "earth")) == ["Earth"]


async def test_a_large_upsert_counts_each_new_id_once_and_keeps_its_last_vector(store):  # noqa: F811
    entries = [vectors.Entry(str(number // 2 % 400), [1.0, number]) for number in range(1200)]
    async with aclosing(await open_database(store, "vectors", vectors.MIGRATIONS)) as database:
        assert await database.write(lambda db: vectors.upsert(db, "i", entries[:10])) == 5
        assert await database.write(lambda db: vectors.upsert(db, "i", entries)) == 395
        assert (await database.read(lambda db: vectors.get(db, "i", "0"))).vector == [1, 801]


async def test_a_type_is_stored_as_written_and_matches_in_any_case(database):
    # Earlier releases stored every type in lower case, as the first one is here.
    types = {"old gene": "dna sequence", "new gene": "DNA Sequence", "map a gene": "Goal"}
    batch = [AddNode(name=name, type=type) for name, type in types.items()]
    await database.write(lambda db: writer.apply(db, "g", batch, ""))
    nodes, _ = await database.read(contents)
    assert [node.type for node in nodes] == ["dna sequence", "DNA Sequence", "goal"]
    for type in ("DNA Sequence", "dna sequence"):
        found = await database.read(lambda db, t=type: recall.search(Rows(db, "g"), "gene", None, 5, [t]))
        assert {node.name for node, _ in found} == {"old gene", "new gene"}
