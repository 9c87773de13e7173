"""`ferrule detect` on videos and cameras."""

import json
import os
import shutil
import signal
import stat
import subprocess
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from detectors import PICTURE, SIDE, encoded
from places import PROGRAM, on_linux
from test_cli import call, error, in_an_empty_folder  # noqa: F401
from videos import (
    COUNT,
    FFMPEG,
    LEVELS,
    brightening,
    decoded,
    level_of,
    light_meter,
    moving_pattern,
)

REAL_FFMPEG = shutil.which(FFMPEG)
OUT = Path("detections")
DETECT = [PROGRAM, "detect", "model.onnx"]


@pytest.fixture(autouse=True)
def model(in_an_empty_folder):  # noqa: F811
    Path("model.onnx").write_bytes(light_meter())


def lines():
    return [json.loads(line) for line in (OUT / "detections.jsonl").read_text().splitlines()]


def levels(results):
    return [level_of(each["detections"][0]["score"]) for each in results]


def stand_in_for_ffmpeg(monkeypatch, script):
    """The script may change the arguments, or end, before ffmpeg gets them."""
    Path("stand-in").write_text(f'#!/bin/sh\n{script}\nexec {REAL_FFMPEG} "$@"\n')
    Path("stand-in").chmod(0o755)
    monkeypatch.setenv("FERRULE_FFMPEG", "stand-in")


@pytest.mark.parametrize("batch", [1, 4])
def test_a_line_for_each_frame_and_an_annotated_video(batch):
    result = call("detect", light_meter(batch), brightening("a.mkv"), "--progress")
    saved = str(OUT / "a.mp4")
    assert result.stdout == f"a.mkv: {2 * COUNT - 2} found in {COUNT} frames, saved as {saved}\n"
    assert f"frame {COUNT - 1} at 1.2 s" in result.stderr
    assert levels(lines()) == list(LEVELS)
    for number, line in enumerate(lines()):
        assert line.pop("detections")[0]["box"] == [8, 20, 24, 36]
        facts = {"frame": number, "time": number / 25, "dropped": 0, "saved_as": saved}
        assert line == {"video": "a.mkv", **facts, "width": SIDE, "height": SIDE}
    frames = decoded(saved, SIDE, SIDE)
    assert_allclose(frames[:, -1, 0, 1], LEVELS, atol=2)
    assert all(frame.std() > 10 for frame in frames)


def test_pictures_and_videos_keep_their_order():
    Path("album").mkdir()
    Path("album/a.png").write_bytes(encoded(PICTURE))
    Path("album/five.jpg").write_bytes(encoded(PICTURE, "JPEG") * 5)
    brightening("album/b.mkv")
    shutil.copy("album/b.mkv", "recording")
    shutil.copy("album/a.png", "snapshot")
    result = call("detect", "model.onnx", "recording", "album", "snapshot", "--videos", "--json")
    names = [Path(each.get("video") or each["picture"]).name for each in json.loads(result.stdout)]
    assert names == ["recording"] * COUNT + ["a.png"] + ["b.mkv"] * COUNT + ["five.jpg"] * 5 + [
        "snapshot"
    ]
    saved = ["a.png", "b.mp4", "detections.jsonl", "five.mp4", "recording.mp4", "snapshot.png"]
    assert sorted(os.listdir(OUT)) == saved


def test_text_is_no_video():
    Path("labels.txt").write_text("0 0.5 0.5 0.25 0.25\n" * 40)
    assert "labels.txt: expected a JPEG" in error("detect", "model.onnx", "labels.txt")


def test_says_that_an_mp4_cannot_be_piped():
    video = moving_pattern("a.mp4", "-c:v", "mjpeg", "-q:v", "2").read_bytes()
    done = subprocess.run([*DETECT, "-"], input=video, capture_output=True)
    assert done.returncode == 1 and b"cannot come through a pipe" in done.stderr


def test_a_folders_videos_are_taken_only_when_asked():
    Path("clips").mkdir()
    brightening("clips/a.mkv")
    assert "--videos" in error("detect", "model.onnx", "clips")


def test_a_cut_video_gives_its_first_frames_and_the_next_is_read():
    whole = moving_pattern("a.mkv", "-c:v", "mjpeg", "-q:v", "5").read_bytes()
    Path("a.mkv").write_bytes(whole[: len(whole) // 2])
    result = call("detect", "model.onnx", "a.mkv", "lost.mp4", brightening("b.mkv"), status=1)
    count = next(i for i, line in enumerate(lines()) if "error" in line)
    assert 33 <= count <= 42  # Of 75.
    assert f"a.mkv: the video is cut short or damaged after {count} frames" in result.stderr
    assert "File ended prematurely" in lines()[count]["error"]
    assert lines()[count + 1]["error"].startswith("lost.mp4: ")
    assert levels(lines()[count + 2 :]) == list(LEVELS)
    assert len(decoded(OUT / "a.mp4", 160, 120)) == count


def test_standard_input():
    video = brightening("a.mkv").read_bytes()
    subprocess.run([*DETECT, "-"], input=video, capture_output=True, check=True)
    assert levels(lines()) == list(LEVELS)
    assert len(decoded(OUT / "stdin.mp4", SIDE, SIDE)) == COUNT


@on_linux
@pytest.mark.parametrize("line", ['"$@" <(cat a.mkv)', 'cat a.mkv | "$@" /dev/stdin'])
def test_pipes_by_name(line):
    brightening("a.mkv")
    subprocess.run(["bash", "-c", line, "bash", *DETECT], capture_output=True, check=True)
    assert levels(lines()) == list(LEVELS)


def test_earlier_results_and_inputs_are_safe():
    call("detect", "model.onnx", moving_pattern("a.mp4", seconds=0.2))
    assert "--overwrite" in error("detect", "model.onnx", "a.mp4")
    assert "replace the input" in error("detect", "model.onnx", "a.mp4", "-o", ".", "--overwrite")
    call("detect", "model.onnx", "a.mp4", "--overwrite")
    assert len(lines()) == 5
    call("detect", "model.onnx", "--camera", "998", "--overwrite", status=1)
    assert ["error" in line for line in lines()] == [False] * 5 + [True]
    assert "--camera" in call("detect", "model.onnx", status=2).stderr


@on_linux
def test_a_private_video_stays_private():
    brightening("a.mkv").chmod(0o600)
    call("detect", "model.onnx", "a.mkv")
    assert stat.S_IMODE((OUT / "a.mp4").stat().st_mode) == 0o600


@on_linux
def test_a_video_that_cannot_be_saved_leaves_the_earlier_one(monkeypatch):
    call("detect", "model.onnx", moving_pattern("a.mkv"))
    earlier = {path: path.read_bytes() for path in OUT.iterdir()}
    stand_in_for_ffmpeg(monkeypatch, "ulimit -f 20")
    assert 'cannot write "detections/a.mp4"' in error(
        "detect", "model.onnx", "a.mkv", "--overwrite"
    )
    assert {path: path.read_bytes() for path in OUT.iterdir()} == earlier


@on_linux
def test_an_ffmpeg_that_dies_or_lacks_x264(monkeypatch):
    words = ["detect", "model.onnx", brightening("a.mkv", rate="24000/1001")]
    stand_in_for_ffmpeg(monkeypatch, "kill -9 $$")
    assert "ffmpeg was killed by signal 9" in error(*words, "--format", "none")
    edited = f"{REAL_FFMPEG} -version | sed s/--enable-libx264//"
    stand_in_for_ffmpeg(monkeypatch, f'[ "$1" = -version ] && {edited} && exit')
    call(*words)
    assert b"mp4v" in (OUT / "a.mp4").read_bytes()
    assert len(decoded(OUT / "a.mp4", SIDE, SIDE)) == COUNT


CAMERA = """
case "$*" in *"-f v4l2 -i /dev/zero"*)
  for word; do
    shift
    case $word in
      v4l2) set -- "$@" lavfi ;;
      /dev/zero) set -- "$@" testsrc2=160x120:25 ;;
      *) set -- "$@" "$word" ;;
    esac
  done
esac
"""


@on_linux
@pytest.mark.parametrize(
    "source, stop, status",
    [
        (["--camera", "/dev/zero"], signal.SIGINT, 0),
        (["-"], signal.SIGINT, 130),
        (["-"], signal.SIGTERM, 143),
    ],
)
def test_ctrl_c_leaves_a_video_that_plays(source, stop, status, monkeypatch):
    video = moving_pattern("a.mkv").read_bytes()[:60_000]
    stand_in_for_ffmpeg(monkeypatch, CAMERA)  # It is endless, and faster than any detector.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [*DETECT, *source, "--jsonl"]
    with subprocess.Popen(command, **pipes, bufsize=0, start_new_session=True) as running:
        running.stdin.write(video)  # The pipe then stays open, and silent.
        for count, line in enumerate(running.stdout):
            if count >= 10 and (source == ["-"] or json.loads(line)["dropped"]):
                break
        os.killpg(running.pid, stop)  # As a terminal does.
        running.stdout.read()
        assert running.wait() == status
        said = running.stderr.read().decode()
    frames = lines()
    (saved,) = set(OUT.iterdir()) - {OUT / "detections.jsonl"}
    assert len(decoded(saved, 160, 120)) == len(frames) > 10
    dropped = frames[-1]["frame"] + 1 - len(frames)
    assert dropped == frames[-1]["dropped"]
    assert (
        f"{dropped} of {dropped + len(frames)} frames were dropped" in said if dropped else not said
    )
