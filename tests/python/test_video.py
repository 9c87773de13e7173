"""Detector.detect_video."""

import os
import random
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ferrule
from detectors import SIDE, encoded
from places import PACKAGES, on_linux
from test_cli import in_an_empty_folder  # noqa: F401
from videos import (
    COUNT,
    LEVELS,
    brightening,
    decoded,
    ffmpeg,
    level_of,
    light_meter,
    moving_pattern,
)

H264 = ("-c:v", "libx264", "-g", "25")


@pytest.fixture(scope="module")
def detector():
    return ferrule.Detector(light_meter())


def levels(frames):
    return [level_of(frame.detections[0].score) for frame in frames]


def until_error(video, message):
    frames = []
    with pytest.raises(ferrule.InvalidArgument, match=message):
        for frame in video:
            frames.append(frame)
    assert next(video, None) is None
    return frames


@pytest.mark.parametrize("batch", [1, 4, "open"])
def test_each_frame_comes_in_order_with_its_own_detections(batch):
    video = brightening("a.nut", rate="30000/1001")
    frames = list(ferrule.Detector(light_meter(batch)).detect_video(video))
    assert [frame.number for frame in frames] == list(range(COUNT))
    assert_allclose([frame.time for frame in frames], np.arange(COUNT) * 1001 / 30000, atol=1e-9)
    assert levels(frames) == [frame.pixels[0, 0, 0] for frame in frames] == list(LEVELS)


@pytest.mark.parametrize("size", [(1, 1), (3, 5), (33, 17)])
def test_any_size_is_read_and_saved(detector, size):
    frames = list(detector.detect_video(brightening("a.nut", size=size), save="b.mp4"))
    assert [frame.pixels.shape for frame in frames] == [(size[1], size[0], 3)] * COUNT
    assert len(decoded("b.mp4", size[0] + 1, size[1] + 1)) == COUNT


def test_frames_that_start_as_a_codec_does(detector):
    """NUT leaves such bytes out of small frames."""
    pixels = np.zeros((4, 8, 8, 3), np.uint8)
    pixels[:, 0, 0, 2], pixels[1, 0, 1, 0] = 1, 0xB6
    source = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", "8x8", "-i", "-"]
    ffmpeg(*source, "-c:v", "png", "a.mkv", feed=pixels.tobytes())
    assert_array_equal([frame.pixels for frame in detector.detect_video("a.mkv")], pixels)


@pytest.mark.parametrize("saved", ["b.mp4", "b.MOV", "b.mkv"])
def test_saves_what_annotate_draws(detector, saved):
    frames = list(detector.detect_video(moving_pattern("a.mp4", size="320x240"), save=saved))
    drawn = np.array([detector.annotate(frame.pixels, frame.detections) for frame in frames])
    clean = np.array([frame.pixels for frame in frames])
    assert_array_equal(clean, decoded("a.mp4", 320, 240))
    error = np.abs(decoded(saved, 320, 240) - drawn.astype(int))
    assert np.median(error) <= 2
    is_drawn = (drawn != clean).any(axis=3)
    assert error[is_drawn].mean() < np.abs(clean - drawn.astype(int))[is_drawn].mean() / 3


def test_uneven_times_are_kept(detector):
    uneven = ["-vf", "settb=1/1000,setpts=N*40+trunc(N/10)*333", "-enc_time_base", "1/1000"]
    times = np.arange(COUNT) * 0.04 + np.arange(COUNT) // 10 * 0.333
    video = brightening("a.mkv", *uneven, "-c:v", "ffv1")
    assert_allclose([each.time for each in detector.detect_video(video, save="b.mp4")], times)
    assert_allclose([each.time for each in detector.detect_video("b.mp4")], times)


def test_frames_that_share_a_time_all_come(detector):
    brightening("a.mkv", "-c:v", "ffv1", "-bsf:v", "setts=ts=trunc(N/2)*80")
    assert levels(detector.detect_video("a.mkv", save="b.mp4")) == list(LEVELS)
    assert len(decoded("b.mp4", SIDE, SIDE)) == COUNT


def test_a_phones_rotation_is_applied(detector):
    movie = bytearray(moving_pattern("a.mp4", seconds=0.2).read_bytes())
    matrix = movie.index(b"tkhd") + 44
    movie[matrix : matrix + 20] = np.array([0, 1 << 16, 0, -1 << 16, 0], ">i4").tobytes()
    Path("b.mp4").write_bytes(movie)
    plain, turned = (next(detector.detect_video(name)).pixels for name in ("a.mp4", "b.mp4"))
    assert_array_equal(turned, np.rot90(plain, -1))


NAMES = ["-i.nut", "a b&c;%d $(x) 'é写.nut", "%03d.jpg"]
if sys.platform != "win32":
    NAMES += ["concat:a.nut|a.nut", "http:x.nut", "pipe:0", 'a"\\\n.nut', os.fsdecode(b"\xe9.nut")]


@pytest.mark.parametrize("name", NAMES)
def test_a_name_is_only_a_name(detector, name):
    options = ("-f", "mjpeg") if name.endswith(".jpg") else ()
    Path(name).write_bytes(brightening("made.nut", *options).read_bytes())
    assert len(list(detector.detect_video(name, save=name + ".mp4"))) == COUNT
    assert sorted(os.listdir()) == sorted(["made.nut", name, name + ".mp4"])


@pytest.mark.parametrize(
    "name, options, cause",
    [
        ("a.mp4", (*H264, "-movflags", "+faststart"), "partial file"),
        ("a.mkv", H264, "ended prematurely"),
        ("a.avi", ("-c:v", "mjpeg", "-q:v", "5"), "corrupt"),
        ("a.ts", H264, ""),
        ("a.m2ts", H264, ""),
    ],
)
@pytest.mark.parametrize("is_cut", [True, False])
def test_damage_gives_the_frames_before_it(detector, name, options, cause, is_cut):
    whole = moving_pattern(name, *options).read_bytes()
    expected = decoded(name, 160, 120)
    at = len(whole) * 45 // 100 | 1
    Path(name).write_bytes(whole[:at] + (b"" if is_cut else b"\xff" * 3000 + whole[at + 3000 :]))
    message = f"{name}: the video is cut short or damaged after .*{cause if is_cut else ''}"
    frames = until_error(detector.detect_video(name, save="b.mp4"), message)
    assert 25 <= len(frames) <= 36  # Of 75.
    for frame in frames:
        assert_array_equal(frame.pixels, expected[round(frame.time * 25)])
    assert len(decoded("b.mp4", 160, 120)) == len(frames)
    *_, last = detector.detect_video(name, skip_damage=True)
    assert last.time >= (frames[-1].time if is_cut else 2.95)


def test_a_recording_may_begin_between_key_frames(detector):
    stream = moving_pattern("a.ts", *H264).read_bytes()
    Path("a.ts").write_bytes(stream[188 * 40 :])
    assert len(list(detector.detect_video("a.ts"))) == 50


def test_a_recorders_bad_metadata_is_no_damage(detector):
    jpeg = encoded(np.full((SIDE, SIDE, 3), 200, np.uint8), "JPEG")
    Path("short.mjpeg").write_bytes((jpeg[:2] + b"\xff\xe4\0\4ab" + jpeg[2:]) * 75)
    moving_pattern("web.mjpg", "-f", "mpjpeg")
    start = b"\0\0\1\x65"
    stream = moving_pattern("a.h264", *H264).read_bytes()
    Path("a.h264").write_bytes(stream.replace(start, b"\0\0\1\6\5\xff\xff\2abc\x80" + start))
    for name in "short.mjpeg", "web.mjpg", "a.h264":
        assert len(list(detector.detect_video(name))) == 75


@on_linux
def test_a_closed_video_keeps_no_descriptor(detector):
    brightening("a.nut")
    before = len(os.listdir("/proc/self/fd"))
    with detector.detect_video("a.nut", save="b.mp4") as video:
        next(video)
    assert (len(os.listdir("/proc/self/fd")), video.dropped) == (before, 0)


def test_says_why_it_is_no_video(detector):
    Path("noise.mp4").write_bytes(random.Random(0).randbytes(5000))
    Path("unfinished.mp4").write_bytes(moving_pattern("a.mp4").read_bytes()[:9000])
    ffmpeg("-f", "lavfi", "-i", "sine=duration=0.1", "sound.wav")
    for name, cause in ("noise.mp4", ""), ("unfinished.mp4", "no index"), ("sound.wav", "no video"):
        video = detector.detect_video(name, save="b.mp4")
        assert not until_error(video, f"{name}: cannot be read as a video: .*{cause}")
    Path("empty.mp4").touch()
    with pytest.raises(ferrule.InvalidArgument, match=r"empty\.mp4: the file is empty"):
        detector.detect_video("empty.mp4")
    with pytest.raises(ferrule.NotFound, match=r"lost\.mp4"):
        detector.detect_video("lost.mp4")
    with pytest.raises(ferrule.NotFound, match="camera 998"):
        detector.detect_video(camera=998)
    with pytest.raises(ferrule.InvalidArgument, match="camera=0"):
        detector.detect_video(0)
    assert not [name for name in os.listdir() if name.startswith((".", "b."))]


def test_a_playlist_opens_no_address(detector):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        Path("a.m3u8").write_text(
            f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{address}\n#EXT-X-ENDLIST\n"
        )
        until_error(detector.detect_video("a.m3u8"), "playlist of addresses")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_several_pictures_in_one_file(detector):
    greys = [np.full((SIDE, SIDE, 3), level, np.uint8) for level in LEVELS[:5]]
    Path("a.jpg").write_bytes(b"".join(encoded(grey, "JPEG", quality=100) for grey in greys))
    assert_allclose(levels(detector.detect_video("a.jpg")), LEVELS[:5], atol=1)


def test_without_ffmpeg_it_says_how_to_get_it(detector, monkeypatch):
    video = brightening("a.nut")
    monkeypatch.delenv("FERRULE_FFMPEG", raising=False)
    Path("ffmpeg.exe" if sys.platform == "win32" else "ffmpeg").touch(0o755)
    monkeypatch.setenv("PATH", os.pathsep.join(["", "."]))
    with pytest.raises(ferrule.NotFound, match=r"needs the program ffmpeg.*install ffmpeg"):
        detector.detect_video(video)


def test_nothing_is_overwritten_unless_asked(detector):
    video = moving_pattern("a.mp4", seconds=0.2)
    Path("b.mp4").write_text("earlier")
    for save, overwrite, cause in [
        ("b.mp4", False, "there already"),
        ("a.mp4", True, "made from"),
        ("b.gif", True, r"\.mp4, \.mov or \.mkv"),
    ]:
        with pytest.raises(ferrule.InvalidArgument, match=cause):
            detector.detect_video(video, save=save, overwrite=overwrite)
    assert Path("b.mp4").read_text() == "earlier"
    list(detector.detect_video(video, save="b.mp4", overwrite=True))
    assert len(decoded("b.mp4", 160, 120)) == 5


def test_a_live_source_drops_frames_and_counts_them(detector):
    video = detector.detect_video(brightening("a.nut", rate="50"), live=True, save="b.mp4")
    frames = [next(video)]
    deadline = time.monotonic() + 60
    while video.dropped < 5 and time.monotonic() < deadline:
        time.sleep(0.01)
    frames += video
    numbers = [frame.number for frame in frames]
    assert video.dropped == COUNT - len(frames) >= 5
    assert numbers == sorted(numbers) and numbers[-1] == COUNT - 1
    assert levels(frames) == list(LEVELS[numbers])
    saved = [frame.time for frame in detector.detect_video("b.mp4")]
    assert_allclose(saved, [frame.time - frames[0].time for frame in frames], atol=1e-9)


def test_threads_share_the_frames(detector):
    video = detector.detect_video(brightening("a.nut"), save="b.mp4")
    with ThreadPoolExecutor(4) as pool:
        shares = list(pool.map(levels, [video] * 4))
    assert sorted(level for share in shares for level in share) == list(LEVELS)
    assert_allclose(decoded("b.mp4", SIDE, SIDE)[:, -1, 0, 1], LEVELS, atol=2)


@on_linux
def test_closing_ends_a_wait_for_a_silent_pipe(detector):
    os.mkfifo("pipe")
    video = detector.detect_video("pipe")
    threading.Timer(0.1, video.close).start()
    assert list(video) == []


def test_closing_the_detector_ends_its_video():
    detector = ferrule.Detector(light_meter())
    video = detector.detect_video(brightening("a.nut"))
    next(video)
    detector.close()
    with pytest.raises(ferrule.Closed):
        list(video)


FORK = """
next(video)
if (child := os.fork()) == 0:
    try:
        next(video)
    except ferrule.Closed:
        sys.exit(0)
    sys.exit(1)
assert os.waitpid(child, 0)[1] == 0
assert len(list(video)) == 29
"""


@pytest.mark.parametrize(
    "ending",
    [
        "next(video)",
        "next(video); del video; assert os.path.exists('b.mp4')",
        "next(video); threading.Thread(target=list, args=[video], daemon=True).start()",
        pytest.param(FORK, marks=on_linux, id="fork"),
    ],
)
def test_however_the_program_ends_the_saved_video_plays(ending):
    Path("model.onnx").write_bytes(light_meter())
    brightening("a.nut")
    start = "import os, sys, threading, ferrule\n"
    start += "video = ferrule.Detector('model.onnx').detect_video('a.nut', save='b.mp4')\n"
    command = [sys.executable, "-W", "ignore", "-c", start + ending]
    environment = {**os.environ, "PYTHONPATH": str(PACKAGES)}
    done = subprocess.run(command, env=environment, input=b"", capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
    assert len(decoded("b.mp4", SIDE, SIDE)) >= 1
