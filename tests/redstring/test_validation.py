"""Redstring runs the destination of a Validates edge as the validator, and lcdata its source."""

import pytest

from lcdata.catalog.loading import load_catalog
from lcdata.runtime import NODE_TYPES
from tests.agents.graphs import agent, asks, drawn
from tests.projects import write_project
from tests.redstring.test_files import as_agents, edge, exported

W, V, NEXT = (f"agent/g/at/{id}" for id in ("w", "v", "next"))


def export(root, w=None, v=None):
    """The agent as written, its file, the file's graph, and the Validates edge there."""
    members = {"id": "w", "description": "Write."} | (w or {}), asks("v", **v or {"temperature": 0})
    written = agent(*members, asks("next", temperature=1), edges=drawn("v v w, w > next"), name="g")
    document = exported("g", load_catalog(write_project(root, {"g": written}) / "nodes", NODE_TYPES))
    graph = document["spatialGraphs"]["graphs"]["agent/g"]
    return written, document, graph, graph["redstring:edges"]["agent/g/edge/0"]


def ends(document):
    return [(one["source"], one["target"], one["type"]) for one in as_agents(document)[0]["g"]["edges"]]


@pytest.mark.parametrize(
    ("w", "v"),
    [({}, {}), ({}, {"type": "validator"}), ({"agentType": "validator"}, {}), ({}, {"enabled": False})],
)
def test_an_export_points_at_the_validator_and_round_trips(tmp_path, w, v):
    written, document, _, check = export(tmp_path, w, v)
    assert (check["sourceId"], check["destinationId"]) == (W, V)
    assert check["directionality"] == {"arrowsToward": [V]}
    assert as_agents(document) == ({"g": written}, "")


@pytest.mark.parametrize("w", [{}, {"agentType": "validator"}])
def test_an_export_whose_edge_leaves_the_validator_round_trips(tmp_path, w):
    written, document, _, check = export(tmp_path, w)
    extras = {"keys": {"condition": ""}, "type": "Validates"}
    check |= edge(V, W) | {"redstring:semanticMetadata": {"lcdata": extras}}
    assert as_agents(document) == ({"g": written}, "")


def test_an_edge_that_is_given_another_type_in_redstring_stays_as_drawn(tmp_path):
    _, document, _, check = export(tmp_path)
    check["typeNodeId"] = "agent-delegates-to"
    assert ends(document)[0] == ("w", "v", "Delegates To")


def test_an_edge_drawn_in_redstring_to_an_exported_validator_is_reversed(tmp_path):
    _, document, graph, _ = export(tmp_path)
    graph["redstring:edges"]["new"] = edge(NEXT, V, typeNodeId="agent-validates")
    assert ends(document)[-1] == ("v", "next", "Validates")
