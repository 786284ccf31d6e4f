"""The table of node types."""

from lcdata.catalog import NodeTypes
from lcdata.executors.llm import Llm
from lcdata.executors.stt import Stt
from lcdata.executors.transform import Transform
from lcdata.executors.tts import Tts

NODE_TYPES: NodeTypes = {"llm": Llm, "stt": Stt, "transform": Transform, "tts": Tts}
