"""Ten times the steps, items or tokens. The output grows tenfold, so memory may too, and no more."""

from results import Options, Row, Target
from servers import paced_providers
from workers import samples

WORKS = {"chain": ("steps", 100), "map": ("items", 1000), "tokens": ("tokens", 2000)}


def measure(options: Options) -> Row:
    row = Row("Ten times the size")
    with paced_providers() as providers:
        for work, (things, size) in WORKS.items():
            sizes = (2, 20) if options.quick else (size, size * 10)
            both = [samples("lcdata", options, work, size, providers.port) for size in sizes]
            few, many = (
                row.add("lcdata", f"{size:,} {things}", "ms", got["wall"], got["cpu"])
                for size, got in zip(sizes, both, strict=True)
            )
            row.targets += [
                Target(f"Ten times the {things}: time", many.p50 / few.p50, 12),
                Target(
                    f"Ten times the {things}: peak memory", both[1]["peak_bytes"] / both[0]["peak_bytes"], 10
                ),
            ]
    return row
