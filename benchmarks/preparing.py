"""How fast `msmrc prepare` is, and in how much memory, on MS MARCO's column layout. Linux only.

    python benchmarks/preparing.py ROWS.jsonl --megabytes 100 1000 [--config multispan_small]

Each file repeats the MS MARCO rows of ROWS.jsonl under new ids, and is prepared into an empty
cache. Times include starting up. Memory is the largest peak of any one process.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any


def write_columns(rows: list[dict[str, Any]], count: int, path: Path) -> None:
    """Writes `count` rows as `{column: {row number: value}}`, repeating `rows` under new ids."""
    with path.open("w", encoding="utf-8") as file:
        for position, column in enumerate(rows[0]):
            file.write("," if position else "{")
            file.write(f'"{column}":{{')
            values = [json.dumps(row[column]) for row in rows]
            for number in range(count):
                value = number if column == "query_id" else values[number % len(rows)]
                separator = "," if number else ""
                file.write(f'{separator}"{number}":{value}')
            file.write("}")
        file.write("}")


def time_preparing(config: str, path: Path, count: int) -> None:
    """Prepares the file of `count` rows into an empty cache beside it, and prints the cost."""
    flags = [
        f"--config={config}",
        f"--config.data.train={path}",
        f"--config.data.cache_dir={path.parent}",
        # Holding out by question would drop every repeat of a held-out row.
        "--config.data.dev=none",
    ]
    command = [sys.executable, "-m", "msmrc_jax", "prepare", *flags]
    start = time.monotonic()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.monotonic() - start
    if status:
        raise SystemExit("msmrc prepare failed")
    megabytes = path.stat().st_size / 1e6
    cpu_seconds = usage.ru_utime + usage.ru_stime
    peak_gb = usage.ru_maxrss * 1024 / 1e9
    print(f"{megabytes:,.0f} MB, {count:,} rows: {seconds:.0f} s, {count / seconds:.0f} a second")
    print(f"  {cpu_seconds:,.0f} CPU seconds, peak {peak_gb:.2f} GB", flush=True)


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    flags.add_argument("rows", type=Path)
    flags.add_argument("--megabytes", type=float, nargs="+", required=True)
    flags.add_argument("--config", default="multispan_small")
    args = flags.parse_args()
    rows = [json.loads(line) for line in args.rows.read_bytes().splitlines()]
    for megabytes in args.megabytes:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "columns.json")
            write_columns(rows, len(rows), path)
            bytes_per_row = path.stat().st_size / len(rows)
            count = round(megabytes * 1e6 / bytes_per_row)
            write_columns(rows, count, path)
            time_preparing(args.config, path, count)


if __name__ == "__main__":
    main()
