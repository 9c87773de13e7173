"""Pictures as people have them, held against Pillow."""

import io
import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

import ferrule
from detectors import encoded

ORIENTATION = 0x0112
Y, X = np.mgrid[:37, :53]
PIXELS = np.dstack([X * 4, Y * 6, 250 - X * 2 - Y * 3]).astype(np.uint8)
PICTURE = Image.fromarray(PIXELS)
JPEG, PNG, BMP = (encoded(PICTURE, kind) for kind in ("JPEG", "PNG", "BMP"))


def pixels(picture):
    return ferrule.Detector.annotate(picture, [])


def assert_as_pillow_shows(file):
    shown = Image.open(io.BytesIO(file))
    expected = np.asarray(ImageOps.exif_transpose(shown).convert("RGB"), int)
    assert pixels(file).shape == expected.shape
    # JPEG leaves the rounding of its transforms to each decoder.
    assert np.abs(pixels(file) - expected).max() <= (3 if shown.format == "JPEG" else 0)


@pytest.mark.parametrize(
    "kind, mode, options",
    [
        *(("PNG", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")),
        *(("BMP", mode, {}) for mode in ("1", "L", "P", "RGB", "RGBA")),
        *(("JPEG", mode, {}) for mode in ("L", "RGB", "CMYK")),
        *(("JPEG", mode, {"progressive": True}) for mode in ("L", "RGB", "CMYK")),
        ("JPEG", "RGB", {"subsampling": "4:4:4", "optimize": True, "restart_marker_blocks": 2}),
        ("JPEG", "RGB", {"keep_rgb": True}),
    ],
)
def test_modes(kind, mode, options):
    picture = PICTURE.convert(mode)
    if mode.endswith("A"):
        picture.putalpha(100)
    assert_as_pillow_shows(encoded(picture, kind, **options))


def test_cmyk_without_adobes_segment():
    file = encoded(PICTURE.convert("CMYK"), "JPEG")
    assert_array_equal(pixels(file.replace(b"Adobe", b"Other")), pixels(file))


def png_of(width, height, depth, colour_type, rows):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">2I5B", width, height, depth, colour_type, 0, 0, 0)
    return PNG[:8] + chunk(header) + chunk(b"IDAT" + zlib.compress(rows)) + chunk(b"IEND")


def test_sixteen_bits():
    deep = (PIXELS.astype(np.uint16) * 257).astype(">u2")
    rows = b"".join(b"\0" + row.tobytes() for row in deep)
    assert_array_equal(pixels(png_of(53, 37, 16, 2, rows)), PIXELS)
    assert_array_equal(pixels(encoded(deep[..., 0].astype(np.uint16))), PIXELS[..., [0, 0, 0]])


@pytest.mark.parametrize("kind, endian", [("JPEG", "<"), ("JPEG", ">"), ("PNG", ">")])
@pytest.mark.parametrize("orientation", range(10))
def test_exif_orientation(kind, endian, orientation):
    exif = Image.Exif()
    exif.endian = endian
    exif.update({0x010F: "A camera's maker", ORIENTATION: orientation})
    assert_as_pillow_shows(encoded(PICTURE, kind, exif=exif.tobytes()))


def test_what_surrounds_the_pixels_does_not_matter():
    broken_exif = b"Exif\0\0MM\0*\xff\xff\xff\xf0" + encoded(PIXELS[:4, :4], "JPEG")
    assert_array_equal(pixels(encoded(PICTURE, "JPEG", exif=broken_exif)), pixels(JPEG))
    for file in (JPEG, PNG, BMP):
        assert_array_equal(pixels(file + b"\xff\xc4 a motion photo's video"), pixels(file))


def flipped(file, at):
    return file[:at] + bytes([file[at] ^ 0xFF]) + file[at + 1 :]


@pytest.mark.parametrize(
    "file, message",
    [
        (b"", "got an empty file"),
        (b"<!DOCTYPE html>", "got HTML"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (b"RIFF\0\0\0\0WEBPVP8 ", "got WebP"),
        (b"\0\0\0\x18ftypheic", "got HEIC"),
        (encoded(PICTURE, "GIF"), "got GIF"),
        (encoded(PICTURE, "TIFF"), "got TIFF"),
        (JPEG[:-40], "JPEG file is cut short"),
        (PNG[:-40], "PNG file is cut short"),
        (BMP[:-40], "BMP file is cut short"),
        (flipped(PNG, 60), "fails its checksum"),
        (flipped(JPEG, JPEG.index(b"\xff\xc4") + 20), "Huffman table has 267 codes"),
        (JPEG.replace(b"\xff\xc4", b"\xff\xfe"), "no Huffman tables"),
        (JPEG.replace(b"\xff\xc0", b"\xff\xc9"), "baseline or progressive"),
        (png_of(16385, 1, 8, 0, bytes(16386)), "1 to 16384 pixels, got 16385x1"),
        (png_of(9, 9, 8, 0, bytes(20)), "damaged"),
        (PIXELS.astype(np.float32), r"got float32 \[37, 53, 3\]"),
        (PIXELS.transpose(2, 0, 1), r"got uint8 \[3, 37, 53\]"),
        (PIXELS[:0], "got 53x0"),
        (PICTURE, "a path, bytes or a NumPy array, got Image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_pictures(file, message):
    with pytest.raises(ferrule.InvalidArgument, match=message):
        pixels(file)


def test_paths(tmp_path):
    path = tmp_path / "été 写真.PNG"
    with pytest.raises(ferrule.NotFound, match="été 写真"):
        pixels(path)
    path.write_bytes(JPEG)  # What it holds counts, not what it is called.
    assert_array_equal(pixels(path), pixels(JPEG))


def test_arrays():
    assert_array_equal(pixels(PIXELS[::-2, :, ::-1]), PIXELS[::-2, :, ::-1])
    assert_array_equal(pixels(np.dstack([PIXELS, PIXELS[..., 0]])), PIXELS)
    for grey in (PIXELS[..., 0], PIXELS[..., :1], PIXELS[..., :2]):
        assert_array_equal(pixels(grey), PIXELS[..., [0, 0, 0]])


def test_annotating_leaves_the_picture_itself_alone():
    picture = np.zeros((80, 80, 3), np.uint8)
    drawn = ferrule.Detector.annotate(picture, [ferrule.Detection((10, 30, 60, 70), 0.5, 0, "猫")])
    assert drawn[50, 10].any() and not drawn[50, 30].any() and not picture.any()
    with pytest.raises(ferrule.InvalidArgument, match="expected a Detection"):
        ferrule.Detector.annotate(picture, [(1, 2)])
