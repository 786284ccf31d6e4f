"""Reads a publisher's model folder, without PyTorch."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lcdata.errors import StepError

NUMPY_DTYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


def read_json(folder: Path, name: str) -> dict[str, Any]:
    content: dict[str, Any] = json.loads((folder / name).read_bytes())
    return content


def token_names(tokenizer: dict[str, Any]) -> dict[int, str]:
    names = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    return names | {token["id"]: token["content"] for token in tokenizer["added_tokens"]}


class Weights:
    """The tensors of every safetensors shard in a folder, each read when it is asked for."""

    def __init__(self, folder: Path) -> None:
        self.locations: dict[str, tuple[Path, int, dict[str, Any]]] = {}
        for shard in sorted(folder.glob("model*.safetensors")):
            with shard.open("rb") as file:
                length = int.from_bytes(file.read(8), "little")
                if length > shard.stat().st_size:
                    raise StepError(f"{shard.name} is not a safetensors file. Get a new copy of it")
                header = json.loads(file.read(length))
            header.pop("__metadata__", None)
            self.locations |= {name: (shard, 8 + length, entry) for name, entry in header.items()}

    def __getitem__(self, name: str) -> NDArray[np.float32]:
        shard, start, entry = self.locations[name]
        if entry["dtype"] not in NUMPY_DTYPES:
            raise StepError(f"its weights are {entry['dtype']}. Name a model in {', '.join(NUMPY_DTYPES)}")
        offset = start + entry["data_offsets"][0]
        stored = np.memmap(shard, NUMPY_DTYPES[entry["dtype"]], "r", offset, tuple(entry["shape"]))
        if entry["dtype"] == "BF16":  # the upper half of a float32
            return (np.array(stored, np.uint32) << 16).view(np.float32)
        return np.array(stored, np.float32)
