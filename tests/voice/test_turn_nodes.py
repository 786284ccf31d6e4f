"""The nodes that a conversation adds to the project's own."""

import gc
import weakref

from msgspec.structs import replace

from lcdata.runtime import speech_nodes
from lcdata.voice.turn_nodes import TEXT_VOICE, conversation_catalog
from tests.projects import opened
from tests.voice.calls import front_desk, hear_out
from tests.voice.talking import talking


async def test_conversations_share_the_default_speech_nodes(tmp_path, no_real_credentials, monkeypatch):
    compiled, compile_node = [], speech_nodes.compile_node

    def count(definition, *rest):
        compiled.append(definition["type"])
        return compile_node(definition, *rest)

    async with front_desk(tmp_path, no_real_credentials) as w:
        workspace = w.server.runtime.workspace
        catalog = workspace.newest  # a server reloads once soon after it starts
        monkeypatch.setattr(workspace, "catalog_for", lambda name: catalog)
        monkeypatch.setattr(speech_nodes, "compile_node", count)
        for node in ("desk", "billing", "desk"):
            async with talking(w.server, node) as talker:
                await hear_out(talker)
    assert compiled == ["stt", "tts"]


async def test_each_catalog_has_its_own_and_they_are_freed_with_it(tmp_path):
    async with opened(tmp_path, {}) as project:
        workspace = project._runtime.workspace
        node, old = workspace.newest.node("work"), replace(workspace.newest)
        extended = weakref.ref(conversation_catalog(old, node, workspace.types))
        assert TEXT_VOICE in extended().nodes and TEXT_VOICE not in old.nodes
        assert conversation_catalog(workspace.newest, node, workspace.types) is not extended()
        del old
        gc.collect()
        assert extended() is None
