"""The table of node types."""

from lcdata._core.registry import PluginRegistry
from lcdata.catalog import NodeTypes

OWN = {
    "llm": "lcdata.executors.llm.node:Llm",
    "stt": "lcdata.executors.stt:Stt",
    "tts": "lcdata.executors.tts:Tts",
    "embedding": "lcdata.executors.embedding:Embedding",
    "search": "lcdata.executors.search:Search",
    "transform": "lcdata.executors.transform:Transform",
    "database": "lcdata.executors.database:Database",
    "command": "lcdata.executors.command:Command",
    "http": "lcdata.executors.http.node:HttpRequest",
    "mcp": "lcdata.executors.mcp.node:Mcp",
    "file": "lcdata.executors.file:File",
    "vector": "lcdata.executors.vector:Vector",
    "scaffold": "lcdata.executors.scaffold:Scaffold",
    "agent": "lcdata.agents.agent:Agent",
    "knowledge": "lcdata.knowledge.node:Knowledge",
    "druid": "lcdata.agents.druid.node:Druid",
}
REPLACEABLE = {
    "classify": "lcdata.executors.classify:Classify",
    "conversation": "lcdata.executors.conversation:ConversationNode",
    "document": "lcdata.executors.document.node:Document",
    "python": "lcdata.executors.python.node:Python",
    "wizard": "lcdata.agents.wizard.node:Wizard",
}
NODE_TYPES: NodeTypes = PluginRegistry("lcdata.node_types", OWN, REPLACEABLE)
