"""The table of node types."""

from lcdata.catalog import NodeTypes
from lcdata.tables import Table

OWN = {
    "llm": "lcdata.executors.llm:Llm",
    "stt": "lcdata.executors.stt:Stt",
    "tts": "lcdata.executors.tts:Tts",
    "embedding": "lcdata.executors.embedding:Embedding",
    "search": "lcdata.executors.search:Search",
    "transform": "lcdata.executors.transform:Transform",
    "database": "lcdata.executors.database:Database",
    "command": "lcdata.executors.command:Command",
    "http": "lcdata.executors.http:HttpRequest",
    "mcp": "lcdata.executors.mcp:Mcp",
    "file": "lcdata.executors.file:File",
    "vector": "lcdata.executors.vector:Vector",
    "scaffold": "lcdata.executors.scaffold:Scaffold",
    "agent": "lcdata.agents.agent:Agent",
    "knowledge": "lcdata.agents.knowledge:Knowledge",
    "druid": "lcdata.agents.druid:Druid",
}
NODE_TYPES: NodeTypes = Table("lcdata.node_types", OWN)
