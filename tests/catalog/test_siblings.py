import pytest

from tests.projects import call, load, pipeline

LEFT = {"id": "left", "steps": [call("inner", "echo")]}


def messages(tmp_path, *steps):
    return [problem.message for problem in load(tmp_path, {"main": pipeline(*steps)}).catalog.problems]


def reads(reference):
    return call("right", "echo", {"text": "{{" + reference + "}}"})


@pytest.mark.parametrize("kind", ["parallel", "race"])
@pytest.mark.parametrize("reference", [".g.left.result", ".left.result", ".inner.result"])
@pytest.mark.parametrize("nested", [False, True])
def test_a_branch_cannot_read_its_sibling(tmp_path, kind, reference, nested):
    right = {"id": "h", "parallel": [reads(reference)]} if nested else reads(reference)
    [message] = messages(tmp_path, {"id": "g", kind: [LEFT, right]})
    assert "a branch cannot read its sibling" in message and 'after "g"' in message


def test_a_branch_cannot_read_its_own_group(tmp_path):
    [message] = messages(tmp_path, {"id": "g", "parallel": [LEFT, reads(".g")]})
    assert 'step "g" has not ended' in message


def test_a_later_step_is_told_how_to_read_a_branch(tmp_path):
    group = {"id": "g", "parallel": [LEFT]}
    [message] = messages(tmp_path, group, reads(".left.result"))
    assert '".<parallel id>.left"' in message
    assert messages(tmp_path, group, reads(".g.left.result")) == []
