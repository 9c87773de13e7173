"""Names in tags: their scripts, and the fonts that they are drawn with."""

import os
import string
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

import ferrule

FONTS = Path("/usr/share/fonts/truetype")
DEJAVU = FONTS / "dejavu/DejaVuSans.ttf"
PICTURE = np.zeros((200, 4400, 3), np.uint8)
EM = 42  # In a picture of that size.

pytestmark = pytest.mark.filterwarnings("error")
with_debians_fonts = pytest.mark.skipif(sys.platform != "linux", reason="needs Debian's fonts")


@pytest.fixture
def use_fonts(monkeypatch):
    monkeypatch.delenv("FERRULE_FONTS", raising=False)
    return lambda *paths: monkeypatch.setenv("FERRULE_FONTS", os.pathsep.join(map(str, paths)))


def tag(name):
    """The ink in the tag of class 0, which is black on yellow, from 0 to 1."""
    detection = ferrule.Detection((0, 150, 900, 200), 0.5, 0, name)
    pixels = ferrule.Detector.annotate(PICTURE, [detection])[:150, :, 0]
    return 1 - pixels[pixels[:, 0] > 0][:, pixels[-1] > 0] / 255


def cropped(ink):
    rows, columns = np.nonzero(ink > 0.5)
    return ink[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]


def as_pillow_draws(name, font):
    """Pillow has a bidirectional algorithm and a rasteriser of its own. Large text is unhinted."""
    font = ImageFont.truetype(font, 8 * EM, layout_engine=ImageFont.Layout.RAQM)
    image = Image.new("L", (8 * 700, 8 * 100))
    ImageDraw.Draw(image).text((80, 8 * 65), name, 255, font, anchor="ls")
    return cropped(np.asarray(image.reduce(8)) / 255)


def likeness(ink, expected):
    """The best correlation of the tag's start with the expected ink, over the places near it."""
    start = np.pad(ink, 4)[:, : expected.shape[1] + EM]
    windows = np.lib.stride_tricks.sliding_window_view(start, expected.shape)
    products = np.einsum("yxij,ij->yx", windows, expected)
    y, x = np.unravel_index(products.argmax(), products.shape)
    return np.corrcoef(windows[y, x].ravel(), expected.ravel())[0, 1]


@with_debians_fonts
@pytest.mark.parametrize(
    "name, font",
    [
        ("AVATAR cafe\u0301", DEJAVU),
        ("светофор", DEJAVU),
        ("ποδήλατο", DEJAVU),
        ("إشارة مرور", DEJAVU),
        ("سيارة 1.5 (BMW X5)", DEJAVU),
        ("كـلـب ١٢", DEJAVU),
        ("כלב (גדול) 30%", DEJAVU),
        ("dog כלב 25 cat", DEJAVU),
        ("شاحنة", FONTS / "noto/NotoSansArabic-Regular.ttf"),
        ("क्षत्रिय किताब", FONTS / "noto/NotoSansDevanagari-Regular.ttf"),
        ("น้ำผึ้งที่นี่", FONTS / "noto/NotoSansThai-Regular.ttf"),
        ("交通灯ねこカー", FONTS / "droid/DroidSansFallbackFull.ttf"),
    ],
)
def test_a_name_looks_as_pillow_draws_it(name, font, use_fonts):
    use_fonts(font)
    assert likeness(tag(name), as_pillow_draws(name, font)) > 0.99


@with_debians_fonts
def test_the_score_is_the_same_after_any_script(use_fonts):
    expected = cropped(tag("a")[:, -2 * EM :])
    for name in "кот", "猫 (cat)", "قطة", "חתול", "बिल्ली", "แมว", "catแมว猫":
        np.testing.assert_array_equal(cropped(tag(name)[:, -2 * EM :]), expected)
        assert not np.array_equal(tag(name), tag("class 0"))


@with_debians_fonts
def test_a_letter_comes_from_the_first_font_that_has_it(use_fonts):
    droid = FONTS / "droid/DroidSansFallbackFull.ttf"
    use_fonts(DEJAVU, FONTS / "noto/NotoSerif-Bold.ttf", droid.parent)
    assert likeness(tag("cat猫"), as_pillow_draws("cat", DEJAVU)) > 0.99
    assert likeness(tag("猫cat"), as_pillow_draws("猫", droid)) > 0.99


@with_debians_fonts
def test_reads_a_collection(use_fonts, tmp_path):
    use_fonts(DEJAVU)
    expected = tag("кот")
    font = bytearray(DEJAVU.read_bytes())
    for table in range(struct.unpack_from(">H", font, 4)[0]):
        place = 20 + 16 * table
        struct.pack_into(">I", font, place, struct.unpack_from(">I", font, place)[0] + 16)
    (tmp_path / "шрифты").mkdir()
    (tmp_path / "шрифты/ALL.TTC").write_bytes(struct.pack(">4s3I", b"ttcf", 1 << 16, 1, 16) + font)
    use_fonts(tmp_path)
    np.testing.assert_array_equal(tag("кот"), expected)


@with_debians_fonts
def test_passes_over_what_is_no_font(use_fonts, tmp_path):
    use_fonts(DEJAVU)
    expected = tag("кот")
    font = DEJAVU.read_bytes()
    (tmp_path / "empty.ttf").touch()
    (tmp_path / "cut.ttf").write_bytes(font[:100_000])
    (tmp_path / "noise.otf").write_bytes(np.random.default_rng(0).bytes(2_000_000))
    (tmp_path / "no-outlines.ttf").write_bytes(font.replace(b"glyf", b"none", 1))
    (tmp_path / "folder.ttf").mkdir()
    (tmp_path / "dangling.ttf").symlink_to("nowhere")
    (tmp_path / "circle").symlink_to(".")
    os.mkfifo(tmp_path / "pipe.ttf")
    use_fonts(tmp_path / "missing", "", tmp_path, DEJAVU)
    np.testing.assert_array_equal(tag("кот"), expected)


def test_ascii_needs_no_font(use_fonts, tmp_path):
    use_fonts(tmp_path)
    tags = [tag(letter) for letter in string.ascii_letters + string.digits]
    assert len({each.tobytes() for each in tags}) == len(tags)
    assert all(each[:, :EM].max() == 1 for each in tags)


def test_a_name_without_a_font_is_drawn_as_its_number_with_a_warning(use_fonts, tmp_path):
    use_fonts(tmp_path)
    with pytest.warns(Warning, match='no font has the letters of "café".*FERRULE_FONTS'):
        np.testing.assert_array_equal(tag("café"), tag("class 0"))


def test_a_long_name_is_cut():
    np.testing.assert_array_equal(tag("i" * 100_000), tag("i" * 48 + "..."))
