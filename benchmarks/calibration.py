"""Check intervals, scores and verdicts against the truth, and beside peers.

    python benchmarks/calibration.py fill --data ostia_monthly.nc --blobs 12
    python benchmarks/calibration.py downscaling --data A1B_north_america.nc
    python benchmarks/calibration.py rain --data rain.nc
    python benchmarks/calibration.py posteriors forecasts outliers mri orders

docs/benchmarks.md says where the data is, and which packages each part needs.
"""

import argparse
import importlib
import json
from pathlib import Path

# Each part is the function of that name in the module given here. It returns the figures to print.
PARTS = {
    "fill": "fields",
    "downscaling": "fields",
    "posteriors": "posteriors",
    "forecasts": "many_series",
    "outliers": "outliers",
    "mri": "real_noise",
    "rain": "tails",
    "orders": "orders",
}
NEED_DATA = {"fill", "downscaling", "rain"}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--data", type=Path, help="The NetCDF file of a part that needs one.")
    parser.add_argument("--minutes", type=float, help="For each model; by default the part's own.")
    parser.add_argument("--iterations", type=int, help="In place of --minutes.")
    parser.add_argument(
        "--blobs", type=float, default=4, help="For fill: the gaps' width in cells."
    )
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "out" / "calibration")
    given = parser.parse_args()
    if (lacking := NEED_DATA.intersection(given.parts)) and not given.data:
        parser.error(f"{min(lacking)} needs --data")
    for name in given.parts:
        part = getattr(importlib.import_module(PARTS[name]), name)
        (out := given.out / name).mkdir(parents=True, exist_ok=True)
        figures = part(argparse.Namespace(**vars(given) | {"out": out}))
        print(name, json.dumps(figures, indent=2), flush=True)


if __name__ == "__main__":
    main()
