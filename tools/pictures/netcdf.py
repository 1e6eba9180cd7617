"""Draw docs/pictures/netcdf.png: real and sampled temperature maps, less the mean map.

The arguments are A1B_north_america.nc, from the package iris-sample-data, and the samples.nc that
docs/scientific-files.md writes.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import xarray

PICTURE = Path(__file__).parents[2] / "docs" / "pictures" / "netcdf.png"

real, samples = (xarray.load_dataset(path).air_temperature for path in sys.argv[1:3])
mean = real.mean("time")
rows = {"Real": real[20::55], "Samples": samples[:4]}
figure, panels = plt.subplots(2, 4, figsize=(9, 3.6), sharex=True, sharey=True, layout="compressed")
for row, (name, maps) in zip(panels, rows.items(), strict=True):
    row[0].set_ylabel(name)
    for axes, each in zip(row, maps, strict=True):
        colours = {"cmap": "RdBu_r", "vmin": -5, "vmax": 5}
        mesh = axes.pcolormesh(each.longitude, each.latitude, each - mean, **colours)
figure.supxlabel("Longitude (degrees east) against latitude (degrees north)", fontsize=10)
figure.colorbar(mesh, ax=panels, label="Difference from the mean map (K)")
figure.savefig(PICTURE, dpi=100)
