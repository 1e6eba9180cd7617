"""OME images that lie in several arrays or files are read once, at their finest."""

import numpy as np
import pytest
import tifffile
import zarr

from undiffuse import InputError
from undiffuse.files.sources import read

IMAGE = np.arange(3 * 2 * 8 * 6, dtype="u2").reshape(3, 2, 8, 6)
AXES = [
    {"name": "t", "type": "time", "unit": "second"},
    {"name": "c", "type": "channel"},
    {"name": "y", "type": "space", "unit": "micrometer"},
    {"name": "x", "type": "space", "unit": "micrometer"},
]


def pyramid(path, version, group=None):
    datasets = [
        {"path": name, "coordinateTransformations": [{"type": "scale", "scale": [5, 1, s, s]}]}
        for name, s in (("full", 0.25), ("coarse", 0.5))
    ]
    said = {
        "multiscales": [{"axes": AXES, "datasets": datasets}],
        "omero": {"channels": [{"label": "DAPI"}, {"label": "GFP"}]},
    }
    root = zarr.open_group(path, mode="a", zarr_format=version)
    image = root.require_group(group) if group else root
    image.attrs.update({"ome": said | {"version": "0.5"}} if version == 3 else said)
    names = {"dimension_names": list("tcyx")} if version == 3 else {}
    for name, step in ("full", 1), ("coarse", 2):
        image.create_array(name, data=IMAGE[..., ::step, ::step], **names)
    return path


@pytest.mark.parametrize("group", [None, "0"])
@pytest.mark.parametrize("version", [2, 3])
def test_ome_zarr_is_read_and_written_by_its_own_axes(tmp_path, copy_to, version, group):
    source = pyramid(tmp_path / "in.ome.zarr", version, group)
    pyramid(source, version, f"{group or ''}/labels/cells".strip("/"))
    result = copy_to(read(source), tmp_path / "out.ome.zarr")
    for items in read(source), read(result):
        np.testing.assert_array_equal(items.arrays, IMAGE, strict=True)
        assert items.ordered and items.metadata.channel_names() == ["DAPI", "GFP"]
        assert [axis.spacing for axis in items.metadata.arrangement.axes] == [5, None, 0.25, 0.25]
    said = dict(zarr.open_group(result).attrs)
    assert (said["ome"] if version == 3 else said)["multiscales"][0]["axes"] == AXES
    coarse = read(source, key=f"{group or ''}/coarse")
    assert coarse.shape_of(0) == (2, 4, 3) and coarse.metadata.arrangement["x"].spacing == 0.5
    assert read(copy_to(coarse, tmp_path / "draws.zarr", draws=2)).arrays.shape == (6, 2, 4, 3)


def test_one_of_several_ome_zarr_images_is_chosen_by_key(tmp_path):
    for well in "A/1/0", "A/2/0":
        plate = pyramid(tmp_path / "plate.zarr", 3, well)
    with pytest.raises(InputError, match=r"`key`.*A/1/0.*A/2/0"):
        read(plate)
    np.testing.assert_array_equal(read(plate, key="A/2/0").arrays, IMAGE)


def linked(folder, name_of):
    """Writes IMAGE as two positions of three frames, each plane into the file `name_of` it."""
    files, images = {}, ""
    for position in range(2):
        images += (
            f'<Image ID="Image:{position}"><Pixels ID="Pixels:{position}" Type="uint16" '
            'DimensionOrder="XYZCT" SizeX="6" SizeY="8" SizeZ="1" SizeC="1" SizeT="3">'
            f'<Channel ID="Channel:{position}:0" SamplesPerPixel="1"/>'
        )
        for frame in range(3):
            planes = files.setdefault(name := name_of(position, frame), [])
            images += (
                f'<TiffData FirstT="{frame}" IFD="{len(planes)}" PlaneCount="1">'
                f'<UUID FileName="{name}.ome.tif">urn:uuid:{name}</UUID></TiffData>'
            )
            planes.append(IMAGE[frame, position])
        images += "</Pixels></Image>"
    folder.mkdir()
    for name, planes in files.items():
        space = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
        text = f'<?xml version="1.0"?><OME xmlns="{space}" UUID="urn:uuid:{name}">{images}</OME>'
        how = {"description": text, "metadata": None, "ome": False, "photometric": "minisblack"}
        tifffile.imwrite(folder / f"{name}.ome.tif", np.stack(planes), **how)
    return folder


@pytest.mark.parametrize("name", ["p{0}", "p{0}t{1}", "t{1}"])
def test_each_plane_of_linked_files_is_read_once(tmp_path, copy_to, loaded_or_lazy, name):
    items = read(linked(tmp_path / "in", name.format))
    for each in items, read(copy_to(items, tmp_path / "out")):
        planes = np.asarray(each.arrays)
        np.testing.assert_array_equal(planes[planes[:, 0, 0].argsort()], IMAGE.reshape(6, 8, 6))


def test_a_linked_file_alone_gives_the_image_that_key_names(tmp_path):
    first = linked(tmp_path / "in", "p{0}".format) / "p0.ome.tif"
    np.testing.assert_array_equal(read(first, key="1").arrays, IMAGE[:, 1])
