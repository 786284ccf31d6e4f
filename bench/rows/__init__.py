"""One module for each row. It has `measure(options: Options) -> Row`, and its name is listed here."""

ROWS = [
    "chain",
    "durable",
    "map",
    "scaling",
    "http",
    "mouth_to_ear",
    "voice",
    "phone",
    "turns",
    "capacity",
    "waves",
    "local",
    "startup",
    "recall",
    "knowledge",
    "history",
    "console",
    "masking",
    "cluster",
]
