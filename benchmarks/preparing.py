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
    with path.open("w", encoding="utf-8") as file:
        for position, name in enumerate(rows[0]):
            values = [json.dumps(row[name]) for row in rows]
            file.write(f'{"," if position else "{"}"{name}":{{')
            for index in range(count):
                value = index if name == "query_id" else values[index % len(rows)]
                file.write(f'{"," if index else ""}"{index}":{value}')
            file.write("}")
        file.write("}")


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
            count = round(megabytes * 1e6 * len(rows) / path.stat().st_size)
            write_columns(rows, count, path)
            command = [sys.executable, "-m", "msmrc_jax", "prepare", f"--config={args.config}"]
            command += [f"--config.data.train={path}", f"--config.data.cache_dir={scratch}"]
            # Holding out by question would drop every repeat of a held-out row.
            command += ["--config.data.dev=none"]
            start = time.monotonic()
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            seconds, size = time.monotonic() - start, path.stat().st_size / 1e6
        if status:
            raise SystemExit("msmrc prepare failed")
        busy, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9
        print(f"{size:,.0f} MB, {count:,} rows: {seconds:.0f} s, {count / seconds:.0f} a second")
        print(f"  {busy:,.0f} CPU seconds, peak {peak:.2f} GB", flush=True)


if __name__ == "__main__":
    main()
