"""Pictures as people have them, held against Pillow."""

import io
import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

import ferrule
from detectors import PICTURES, encoded

ORIENTATION = 0x0112
Y, X = np.mgrid[:37, :53]
PIXELS = np.dstack([X * 4, Y * 6, 250 - X * 2 - Y * 3]).astype(np.uint8)
PICTURE = Image.fromarray(PIXELS)
JPEG, PNG, WEBP, BMP = (encoded(PICTURE, kind) for kind in ("JPEG", "PNG", "WEBP", "BMP"))
# Noise, so that a file's middle is in its pixels and not in its headers.
NOISE = Image.fromarray(np.random.default_rng(1).integers(0, 256, (67, 83, 3), np.uint8))
BASELINE, PROGRESSIVE = encoded(NOISE, "JPEG"), encoded(NOISE, "JPEG", progressive=True)
END = b"\xff\xd9"


@pytest.fixture(autouse=True)
def nothing_is_printed(capfd):
    yield
    assert capfd.readouterr() == ("", "")


def pixels(picture):
    return ferrule.Detector.annotate(picture, [])


def assert_as_pillow_shows(file):
    shown = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB")
    assert_array_equal(pixels(file), np.asarray(shown), strict=True)


@pytest.mark.parametrize(
    "kind, mode, options",
    [
        *(("PNG", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")),
        ("PNG", "P", {"bits": 4}),
        ("PNG", "P", {"transparency": 3}),
        *(("BMP", mode, {}) for mode in ("1", "L", "P", "RGB", "RGBA")),
        *(("JPEG", mode, {}) for mode in ("L", "RGB", "CMYK")),
        *(("JPEG", mode, {"progressive": True}) for mode in ("L", "RGB", "CMYK")),
        *(("JPEG", "RGB", {"subsampling": rate}) for rate in ("4:4:4", "4:2:2")),
        ("JPEG", "RGB", {"optimize": True, "restart_marker_blocks": 2}),
        ("JPEG", "RGB", {"progressive": True, "restart_marker_rows": 1}),
        ("JPEG", "RGB", {"keep_rgb": True}),
        *(("WEBP", mode, {}) for mode in ("RGB", "RGBA")),
        *(("WEBP", mode, {"lossless": True}) for mode in ("P", "RGB", "RGBA")),
    ],
)
def test_modes(kind, mode, options):
    for source in (PICTURE, NOISE, NOISE.crop((0, 0, 1, 1)), Image.new("RGB", (512, 256))):
        picture = source.convert(mode)
        if mode.endswith("A"):
            picture.putalpha(100)
        assert_as_pillow_shows(encoded(picture, kind, **options))


@pytest.mark.parametrize("sampling", [0x12, 0x41, 0x14, 0x22])
def test_subsamplings_that_pillow_does_not_write(sampling):
    # The blocks of a square picture fill it in any of these arrangements.
    rate = "4:2:2" if sampling == 0x12 else "4:2:0"
    file = bytearray(encoded(NOISE.crop((0, 0, 64, 64)), "JPEG", subsampling=rate))
    file[file.index(b"\xff\xc0") + 11] = sampling
    assert_as_pillow_shows(bytes(file))


def test_every_ink_and_ycck():
    ink, black = np.mgrid[:256, :256].astype(np.uint8)
    inks = Image.frombytes("CMYK", (256, 256), np.dstack([ink, ink.T, ~ink, black]).tobytes())
    file = encoded(inks, "JPEG", quality=100)
    assert_as_pillow_shows(file)
    transform = file.index(b"Adobe") + 11
    assert_as_pillow_shows(file[:transform] + b"\2" + file[transform + 1 :])


def test_cmyk_without_adobes_segment():
    file = encoded(PICTURE.convert("CMYK"), "JPEG")
    assert_array_equal(pixels(file.replace(b"Adobe", b"Other")), pixels(file))


def png_chunk(body):
    return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))


def png_of(width, height, depth, colour_type, rows, interlaced=False):
    header = b"IHDR" + struct.pack(">2I5B", width, height, depth, colour_type, 0, 0, interlaced)
    return PNG[:8] + b"".join(map(png_chunk, (header, b"IDAT" + zlib.compress(rows), b"IEND")))


def test_interlacing():
    passes = zip(
        [0, 0, 4, 0, 2, 0, 1],
        [8, 8, 8, 4, 4, 2, 2],
        [0, 4, 0, 2, 0, 1, 0],
        [8, 8, 4, 4, 2, 2, 1],
        strict=True,
    )
    rows = [
        b"\0" + row.tobytes() for y, down, x, across in passes for row in PIXELS[y::down, x::across]
    ]
    assert_array_equal(pixels(png_of(53, 37, 8, 2, b"".join(rows), True)), PIXELS)


def bmp_of(width, height, depth, extra=b"", compression=0, os2=False):
    header = struct.pack("<I2i2HI20x", 40, width, height, 1, depth, compression)
    if os2:
        header = struct.pack("<I4H", 12, width, height, 1, depth)
    start = 14 + len(header) + len(extra)
    return b"BM" + struct.pack("<8xI", start) + header + extra + NOISE.tobytes()


@pytest.mark.parametrize(
    "file",
    [
        bmp_of(7, -5, 24),
        bmp_of(7, 5, 32),
        bmp_of(7, 5, 16),
        bmp_of(7, 5, 16, struct.pack("<3I", 0xF800, 0x7E0, 0x1F), compression=3),
        bmp_of(7, 5, 4, NOISE.tobytes()[:64]),
        bmp_of(7, 5, 8, NOISE.tobytes()[:768], os2=True),
    ],
    ids=["top down", "32", "555", "565", "4", "OS/2"],
)
def test_bmps_that_pillow_does_not_write(file):
    assert_as_pillow_shows(file)


def test_sixteen_bits():
    deep = (PIXELS.astype(np.uint16) * 257).astype(">u2")
    rows = b"".join(b"\0" + row.tobytes() for row in deep)
    assert_array_equal(pixels(png_of(53, 37, 16, 2, rows)), PIXELS)
    assert_array_equal(pixels(encoded(deep[..., 0].astype(np.uint16))), PIXELS[..., [0, 0, 0]])


@pytest.mark.parametrize(
    "kind, endian", [("JPEG", "<"), ("JPEG", ">"), ("PNG", ">"), ("WEBP", "<")]
)
@pytest.mark.parametrize("orientation", range(10))
def test_exif_orientation(kind, endian, orientation):
    exif = Image.Exif()
    exif.endian = endian
    exif.update({0x010F: "A camera's maker", ORIENTATION: orientation})
    assert_as_pillow_shows(encoded(PICTURE, kind, exif=exif.tobytes()))


def test_what_surrounds_the_pixels_does_not_matter():
    broken_exif = b"Exif\0\0MM\0*\xff\xff\xff\xf0" + encoded(PIXELS[:4, :4], "JPEG")
    assert_array_equal(pixels(encoded(PICTURE, "JPEG", exif=broken_exif)), pixels(JPEG))
    for file in (JPEG, PROGRESSIVE, PNG, WEBP, BMP):
        assert_array_equal(pixels(file + b"\xff\xc4 a motion photo's video"), pixels(file))


def without_huffman_tables(file):
    return file[: file.index(b"\xff\xc4")] + file[file.index(b"\xff\xda") :]


@pytest.mark.parametrize(
    "clean, change",
    [
        (BASELINE, without_huffman_tables),
        *(
            (clean, change)
            for clean in (BASELINE, PROGRESSIVE)
            for change in (
                lambda file: file.replace(b"\xff\xdb", b"any padding at all\xff\xff\xff\xdb"),
                lambda file: file.replace(b"\xff\xc4", bytes(40) + b"\xff\xc4"),
                lambda file: file[:-2] + bytes(999) + END,
                lambda file: file[:-2] + b"spare" + END,
                lambda file: file[:-2] + bytes(999),
                lambda file: file[:-2] + b"\xff" * 999,
                lambda file: file[:-2],
            )
        ),
        (PNG, lambda file: file[:-12]),
        (PNG, lambda file: file[:33] + png_chunk(b"iCCPbroken") + file[33:]),
        (PNG, lambda file: file[:33] + png_chunk(b"gAMA\0\0\x10\0") + file[33:]),
        (PNG, lambda file: file[:33] + png_chunk(b"tEXta\0b")[:-1] + b"?" + file[33:]),
    ],
    ids=lambda value: "",
)
def test_harmless_oddities(clean, change):
    assert change(clean) != clean
    assert_array_equal(pixels(change(clean)), pixels(clean))


def test_exif_after_a_pngs_pixels():
    exif = Image.Exif()
    exif[ORIENTATION] = 3
    file = PNG[:-12] + png_chunk(b"eXIf" + exif.tobytes()[6:]) + PNG[-12:]
    assert_array_equal(pixels(file), PIXELS[::-1, ::-1])


@pytest.mark.parametrize("file", [BASELINE, PROGRESSIVE], ids=["baseline", "progressive"])
def test_part_of_a_jpeg_is_never_a_picture(file):
    between_scans = [at for at in range(len(file)) if file.startswith(b"\xff\xc4", at)]
    for at in [*range(2, len(file) - 40, 13), *between_scans]:
        zeros = bytes(len(file) - at)
        for ending in (b"", END, zeros, zeros + END, zeros * 9):
            with pytest.raises(ferrule.InvalidArgument, match="JPEG"):
                pixels(file[:at] + ending)


def animation(kind, frames=2):
    return encoded(NOISE, kind, save_all=True, append_images=[NOISE.rotate(90)] * (frames - 1))


@pytest.mark.parametrize(
    "file",
    [
        JPEG * 5,
        PROGRESSIVE * 2,
        JPEG + BASELINE,
        without_huffman_tables(JPEG) * 2,
        (JPEG + bytes(9999)) * 2,
        JPEG[:-2] * 2,
        (JPEG + b"\r\n--frame\r\nContent-Type: image/jpeg\r\n\r\n") * 2,
        animation("PNG"),
        animation("WEBP"),
    ],
    ids=lambda value: "",
)
def test_several_frames_are_not_one_picture(file):
    with pytest.raises(ferrule.InvalidArgument, match="several frames"):
        pixels(file)


@pytest.mark.parametrize(
    "file",
    [
        animation("MPO"),
        encoded(NOISE, "JPEG", xmp=b"<Container:Directory/>") + BASELINE,
        BASELINE + encoded(NOISE.reduce(2), "JPEG"),
        BASELINE + b"DualShot_1" + BASELINE + b"SEFT",
        BASELINE + b"\0\0\0\x18ftypmp42\xff\xd8\xff" + NOISE.tobytes(),
    ],
    ids=["MPO", "gain map", "thumbnail", "Samsung", "motion photo"],
)
def test_what_a_phone_attaches_is_passed_over(file):
    assert_array_equal(pixels(file), pixels(BASELINE))


def with_size(jpeg, side):
    at = jpeg.index(b"\xff\xc0") + 5
    return jpeg[:at] + struct.pack(">2H", side, side) + jpeg[at + 4 :]


def with_scans(count):
    file = encoded(PICTURE.convert("L"), "JPEG", progressive=True)
    first = file.index(b"\xff\xda")
    second = file.index(b"\xff\xc4", first)
    scan = file[first : first + 9] + b"\0" + file[first + 10 : second]  # All bits of the averages.
    return file[:first] + scan * count + END


def flipped(file, at):
    return file[:at] + bytes([file[at] ^ 0xFF]) + file[at + 1 :]


@pytest.mark.parametrize(
    "file, message",
    [
        (b"", "got an empty file"),
        (b"<!DOCTYPE html>", "got HTML"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (b"RIFF\0\0\0\0WEBPVP8 ", "WebP file is damaged"),
        (flipped(WEBP, 21), "WebP file is damaged"),
        (WEBP[:-40], "WebP file is cut short"),
        (b"\0\0\0\x18ftypheic", "got HEIC"),
        (encoded(PICTURE, "GIF"), "got GIF"),
        (encoded(PICTURE, "TIFF"), "got TIFF"),
        (JPEG[:-40], "JPEG file is cut short"),
        (PNG[:-40], "PNG file is cut short"),
        (BMP[:-40], "BMP file is cut short"),
        (flipped(PNG, len(PNG) - 13), "IDAT: CRC error"),
        (flipped(PNG, 60), "PNG file is damaged"),
        (flipped(JPEG, JPEG.index(b"\xff\xc4") + 20), "Huffman table"),
        (BASELINE[:2000] + END, "premature end of data"),
        (BASELINE[:2000] + BASELINE[1000:], "goes on after the last block"),
        (JPEG.replace(b"\xff\xc0", b"\xff\xc9"), "arithmetic coding"),
        (JPEG.replace(b"\xff\xc0", b"\xff\xc3"), "baseline or progressive"),
        (with_scans(101), "at most 100 scans"),
        (with_size(JPEG, 16385), "1 to 16384 pixels, got 16385x16385"),
        (with_size(JPEG, 16384), "JPEG file is cut short"),
        (png_of(16384, 16384, 8, 2, bytes(99)), "PNG file is cut short"),
        (bmp_of(16384, 16384, 24), "BMP file is cut short"),
        (bmp_of(7, 5, 8, bytes(8)), "not in its palette"),
        (bmp_of(7, 5, 8, bytes(8), compression=1), "not compressed"),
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


@pytest.mark.parametrize("lossless", [False, True])
def test_a_webp_that_ends_in_zeros_is_cut_short_unless_they_are_its_own(lossless):
    photo = Image.open(PICTURES / "wide.jpg")
    file = encoded(photo, "WEBP", lossless=lossless)
    for share in 0.3, 0.6, 0.9:
        zeroed = file[: int(len(file) * share)].ljust(len(file), b"\0")
        with pytest.raises(ferrule.InvalidArgument, match=r"cut short|damaged"):
            ferrule.Detector.annotate(zeroed, [])
    for ground in "black", "white", "gray":
        page = Image.new("RGB", (1200, 1600), ground)
        page.paste(photo)
        file = encoded(page, "WEBP", lossless=lossless, method=0 if lossless else 4)
        assert_array_equal(ferrule.Detector.annotate(file, []), Image.open(io.BytesIO(file)))
