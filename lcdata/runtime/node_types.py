"""The table of node types."""

from lcdata.catalog import NodeTypes
from lcdata.tables import Table

OWN = {
    "llm": "lcdata.executors.llm:Llm",
    "stt": "lcdata.executors.stt:Stt",
    "tts": "lcdata.executors.tts:Tts",
    "transform": "lcdata.executors.transform:Transform",
}
NODE_TYPES: NodeTypes = Table("lcdata.node_types", OWN)
