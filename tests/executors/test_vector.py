from pathlib import Path

import apsw
import pytest

from tests.databases import postgres, store  # noqa: F401
from tests.projects import opened

OPERATIONS = ("create_index", "delete_index", "upsert", "search", "get", "delete")
NODES = {
    name: {"type": "vector", "operation": name, "index": "notes", "dimensions": 2} for name in OPERATIONS
}
NODES["refill"] = NODES["upsert"] | {"replace": True}


async def nearest(project, vector, **input):
    return [
        found["id"] for found in (await project.run("search", {"vector": vector} | input)).output["results"]
    ]


@pytest.mark.usefixtures("store")
async def test_vectors_are_kept_and_found_by_cosine(tmp_path):
    async with opened(tmp_path, NODES) as project:
        assert [(await project.run("create_index")).output["added"] for _ in range(2)] == [True, False]
        await project.run("upsert", {"ids": ["east", "north"], "vectors": [[10, 0], [0, 1]]})
        for added, vector in ((True, [-1, 0]), (False, [1, 1])):
            record = await project.run("upsert", {"id": 7, "vector": vector, "metadata": {"is": "é"}})
            assert record.output["added"] is added
    async with opened(tmp_path, NODES) as project:
        assert await nearest(project, [0.1, 0.01]) == ["east", "7", "north"]
        [best] = (await project.run("search", {"vector": "[2, 2]", "k": 1})).output["results"]
        assert best == {"id": "7", "score": pytest.approx(1), "metadata": {"is": "é"}}
        assert (await project.run("get", {"id": "east"})).output["vector"] == [10, 0]
        assert [(await project.run("delete", {"id": "7"})).output["ok"] for _ in range(2)] == [True, False]
        await project.run("refill", {"ids": ["up"], "vectors": [[0, 0, 1]], "metadata": ["only"]})
        assert await nearest(project, [1, 1, 1]) == ["up"]
        await project.run("delete_index")
        assert (await project.run("search", {"vector": [1, 0]})).error_code == "not_found"


@pytest.mark.parametrize(
    ("input", "cause"),
    [
        ({"ids": ["b", "c"], "vectors": [[1, 0], [1, 0, 0]]}, "dimensions"),
        ({"ids": ["b", "c"], "vectors": [[1, 0], [0, 0]]}, "all zeros"),
        ({"ids": ["b", "c"], "vectors": [[1, 0], [1e300, 0]]}, "below 1e15"),
        ({"ids": ["b", "c"], "vectors": [[1, 0]]}, "lists of one length"),
        ({"vector": [1, 0]}, 'give "id"'),
    ],
)
@pytest.mark.usefixtures("store")
async def test_a_faulty_batch_changes_nothing(tmp_path, input, cause):
    async with opened(tmp_path, NODES) as project:
        await project.run("upsert", {"id": "a", "vector": [1, 0]})
        assert cause in (await project.run("refill", input)).error
        assert await nearest(project, [1, 0]) == ["a"]


async def test_vectors_of_format_1_open_whole(tmp_path):
    db = apsw.Connection(str(tmp_path / "lcdata.db"))
    db.execute((Path(__file__).parent.parent / "store/vectors-1.sql").read_text())
    db.close()
    async with opened(tmp_path, NODES) as project:
        output = (await project.run("get", {"id": "a"})).output
        assert (output["vector"], output["metadata"]) == ([1, 2], {"is": "é"})
        assert await nearest(project, [1, 0]) == ["a"]
