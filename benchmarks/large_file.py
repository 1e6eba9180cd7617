"""Peak memory for a NetCDF file that is larger than the memory allowed. It needs Linux.

    python benchmarks/large_file.py --gigabytes 10 --folder DISK_WITH_ROOM --seconds 300

It makes the file, and runs each step in a process of its own. "peak_mb" is that process's greatest
resident size, mapped pages included. Denoising is stopped after `--seconds`, and "written_gb" says
how far it came, less up to 64 MiB that HDF5 still held. "copy" sends every item through the same
reader and writer without a network, so that those are measured on the whole file even where
denoising all of it would take hours.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

NOISE = 0.2


def make(path: Path, gigabytes: float, side: int, compressed: bool) -> None:
    """Write a NetCDF file of hourly float32 fields: travelling waves with noise."""
    import netCDF4

    count, rng = round(gigabytes * 1e9 / (4 * side**2)), np.random.default_rng(0)
    y, x = np.ogrid[:side, :side]
    with netCDF4.Dataset(path, "w") as file:
        axes = {
            "time": (np.arange(count), "hours since 2000-01-01"),
            "lat": (np.linspace(-60, 60, side), "degrees_north"),
            "lon": (np.linspace(0, 120, side), "degrees_east"),
        }
        for name, (values, units) in axes.items():
            file.createDimension(name, len(values))
            file.createVariable(name, "f8", name).units = units
            file[name][:] = values
        how = {"chunksizes": (1, side, side), "zlib": compressed, "complevel": 1}
        field = file.createVariable("height", "f4", tuple(axes), **how)
        field.units = "m"
        for hour in range(count):
            waves = np.sin(y / 9 + hour / 5) * np.cos(x / 13 - hour / 7)
            field[hour] = waves + NOISE * rng.standard_normal((side, side), np.float32)


def copy(model: str, source: str, target: str) -> None:
    """Send every item through the reader and writer of `denoise`, without a network."""
    import undiffuse
    from undiffuse.files.sources import read
    from undiffuse.kinds.grids.outputs import write_results

    items = read(source)
    batches = ({"mean": chunk} for _, chunk in items.chunks())
    write_results({"mean": Path(target)}, batches, items, undiffuse.load(model).codec, 1)


def measure(name: str, line: list[object], folder: Path, seconds: float = np.inf) -> None:
    """Run Python with the arguments `line` for at most `seconds`, and print what it used."""
    started, written, stopped = time.time(), 0, False
    process = subprocess.Popen([sys.executable, *map(str, line)], stdout=subprocess.DEVNULL)
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        if time.time() - started > seconds and not stopped:
            written = sum(path.stat().st_size for path in folder.glob(".partial-*/out.nc"))
            stopped = True
            os.kill(process.pid, signal.SIGTERM)
        time.sleep(0.2)
    _, status, usage = ended
    if status and not stopped:
        sys.exit(f"{name} failed.")
    if (output := folder / "out.nc").exists():
        written = output.stat().st_size
        output.unlink()
    figures = {
        "peak_mb": usage.ru_maxrss // 1024,
        "wall_s": round(time.time() - started),
        "cpu_s": round(usage.ru_utime + usage.ru_stime),
        "written_gb": round(written / 1e9, 3),
        "stopped": stopped,
    }
    print(name, json.dumps(figures), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=1)
    parser.add_argument("--side", type=int, default=512)
    parser.add_argument("--compressed", action="store_true")
    parser.add_argument("--iterations", type=int, default=50)
    parser.add_argument("--seconds", type=float, default=np.inf)
    parser.add_argument("--folder", type=Path, help="It needs room for twice the file.")
    parser.add_argument("--copy", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.copy:
        return copy(*options.copy)
    with TemporaryDirectory(dir=options.folder) as temporary:
        folder = Path(temporary)
        data, model, out = folder / "data.nc", folder / "model", folder / "out.nc"
        make(data, options.gigabytes, options.side, options.compressed)
        print(f"{data.stat().st_size / 1e9:.2f} GB on disk", flush=True)
        noise = ["--noise-std", NOISE]
        small = ["--crop", 32, "--width", 16, "--iterations", options.iterations]
        measure("train", ["-m", "undiffuse", "train", data, "-o", model, *noise, *small], folder)
        line = ["-m", "undiffuse", "denoise", model, data, "-o", out, *noise]
        measure("denoise", line, folder, options.seconds)
        measure("copy", [__file__, "--copy", model, data, out], folder)


if __name__ == "__main__":
    main()
