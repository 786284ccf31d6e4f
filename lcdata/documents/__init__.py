"""JSON: the files that people write, and values of any size."""

from lcdata.documents.codec import (
    MAX_DEPTH,
    TooLargeError,
    check_depth,
    decode_json,
    encode_json,
    is_large,
    json_in,
)
from lcdata.documents.offload import (
    ITEM_COST,
    PIECE,
    AllowanceSpent,
    charge,
    compute,
    compute_in_thread,
    compute_on_loop,
)
from lcdata.documents.reading import (
    MAX_FILE_BYTES,
    MOST_PROBLEMS,
    Place,
    Problem,
    read_json,
    read_request,
    read_struct,
    syntax_hint,
)

__all__ = [
    "ITEM_COST",
    "MAX_DEPTH",
    "MAX_FILE_BYTES",
    "MOST_PROBLEMS",
    "PIECE",
    "AllowanceSpent",
    "Place",
    "Problem",
    "TooLargeError",
    "charge",
    "check_depth",
    "compute",
    "compute_in_thread",
    "compute_on_loop",
    "decode_json",
    "encode_json",
    "is_large",
    "json_in",
    "read_json",
    "read_request",
    "read_struct",
    "syntax_hint",
]
