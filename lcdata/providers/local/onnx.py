"""Opens an ONNX model on the CPU."""

from pathlib import Path
from typing import Any

from lcdata._core.imports import importing


def open_session(path: Path, threads: int) -> Any:
    """Load the model at `path`. This blocks, so call it in a thread."""
    with importing("onnxruntime"):
        # numpy first: onnxruntime enters it at an inner module, which is unsafe beside an unlocked import.
        import numpy  # noqa: F401
        import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
