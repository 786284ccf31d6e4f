"""A Druid's mind as `lcdata mind` and the API show it."""

from typing import Any

from lcdata.agents.druid import long_term
from lcdata.agents.druid.goals import OPEN, Goal, Goals
from lcdata.store.graphs.rows import Node, Rows

_MAX_NEIGHBOURS = 10


def introspect(rows: Rows, limit: int, offset: int = 0) -> dict[str, Any]:
    """Return a page of each of the mind's lists, newest first. Open lasting goals are on every page."""
    stored = long_term.rows_of(rows)

    def newest(kind: str) -> list[Node]:
        return rows.nodes("AND type = ? ORDER BY id DESC LIMIT ? OFFSET ?", kind, limit, offset)

    def count(kind: str) -> int:
        query = "SELECT count(*) FROM graph_nodes WHERE graph = ? AND type = ?"
        return int(rows.db.execute(query, [rows.name, kind]).fetchone()[0])

    def neighbours(node: Node, incoming: bool) -> list[tuple[str, Node]]:
        found = []
        for graph in (rows, stored):
            if graph and (own := graph.find(node.name)):
                found += _neighbours(graph, own, incoming)
        return found[:_MAX_NEIGHBOURS]

    def thought(node: Node) -> dict[str, Any]:
        before, after = (next((n for _, n in neighbours(node, side)), Node(0, "")) for side in (True, False))
        result = next((n for _, n in neighbours(after, False)), Node(0, ""))
        return {
            "goal": node.data.get("goal", ""),
            "observation": "" if before.type == "goal" else before.description[:1000],
            "recalled": node.data.get("recalled", []),
            "thought": node.description[:1000],
            "action": after.data.get("action", ""),
            "outcome": after.description[:1000],
            "result": result.description[:1000],
        }

    def belief(node: Node) -> dict[str, Any]:
        evidence = [
            {"observation": other.description[:1000], "supports": label == "supports"}
            for label, other in neighbours(node, True)
            if label in ("supports", "contradicts")
        ]
        return {"belief": node.name, "confidence": node.confidence, "evidence": evidence}

    goals, end = Goals(rows), offset + limit
    lasting = {goal.name for goal in goals.by_id.values()}
    closed = [goal for goal in goals.by_id.values() if not goal.parent and goal.status != OPEN]
    return {
        "name": rows.name,
        "revision": rows.graph.revision,
        "nodes": rows.graph.nodes,
        "goals": [
            {"goal": n.description[:1000] or n.name, "status": n.data.get("status", "open")}
            for n in rows.nodes("AND type = 'goal' ORDER BY id DESC LIMIT ?", end + len(goals.by_id))
            if n.name not in lasting
        ][offset:end],
        "lasting_goals": [
            _lasting_goal(goals, goal) for goal in [*goals.open_roots(), *closed[::-1][offset:end]]
        ],
        "long_term": stored and {"name": stored.name, "nodes": long_term.count(stored)},
        "beliefs": [*map(belief, newest("belief"))],
        "thoughts": [*map(thought, newest("thought"))],
        "totals": {
            "goals": count("goal") - len(lasting),
            "closed_lasting_goals": len(closed),
            "beliefs": count("belief"),
            "thoughts": count("thought"),
        },
    }


def _neighbours(rows: Rows, node: Node, incoming: bool) -> list[tuple[str, Node]]:
    end = "target" if incoming else "source"
    edges = rows.edges(f"AND {end} = ? ORDER BY id DESC LIMIT ?", node.id, _MAX_NEIGHBOURS)
    ends = [(edge.label, edge.source if incoming else edge.target) for edge in edges]
    others = rows.by_id(id for _, id in ends)
    return [(label, others[id]) for label, id in ends]


def _lasting_goal(goals: Goals, goal: Goal) -> dict[str, Any]:
    return {
        "id": goal.id,
        "goal": goal.text,
        "status": goal.status,
        "reason": goal.reason,
        "call": goal.call and {"tool": goal.call.tool, "run_id": goal.call.run_id},
        "subgoals": [_lasting_goal(goals, subgoal) for subgoal in goals.subgoals(goal)],
    }
