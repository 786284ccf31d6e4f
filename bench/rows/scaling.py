"""Ten times the steps, items or tokens. Memory may grow as fast as the record that the run returns."""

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
            memory, output = (both[1][key] / both[0][key] for key in ("peak_bytes", "output_bytes"))
            row.targets += [
                Target(f"Ten times the {things}: time", many.p50 / few.p50, 12),
                Target(f"Ten times the {things}: peak memory, against the record's growth", memory, output),
            ]
    return row
