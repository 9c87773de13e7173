"""`ferrule detect` over a 1080p clip: beside its parts alone, and beside ultralytics.

    python -m bench.video [--model yolov8n] [--frames 300] [--boxes 10]

Both programs load the same file, decode, detect, draw, and save a video. ferrule is timed as a
whole process, and ultralytics on ONNX Runtime without starting Python and importing PyTorch. The
parts are the engine at its best throughput, and ffmpeg's two jobs: to decode the clip to RGB, and
to encode the annotated frames. Each figure is the median of some rounds, in which all take turns.

The model is untrained, so the confidence is set to leave about `--boxes` in a frame.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from bench import models, processor, report
from bench.ultralytics_peer import PROGRAM, photographs, run_ferrule, run_ultralytics

FFMPEG = ("ffmpeg", "-nostdin", "-loglevel", "error", "-y")


def measure(*command: object) -> tuple[float, float]:
    """Its seconds, and the peak memory in MiB of it or of the largest of its children."""
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def make_clip(path: Path, frames: int) -> None:
    """A swaying pan over a photograph, with grain, in H.264 at 30 frames and 8 Mbit a second."""
    pan = "scale=2400:1350,crop=1920:1080:240+240*sin(t):135+135*cos(t/2),noise=alls=6:allf=t"
    source = ("-loop", 1, "-framerate", 30, "-i", photographs()[-1], "-frames:v", frames)
    codec = ("-pix_fmt", "yuv420p", "-c:v", "libx264", "-preset", "fast", "-b:v", "8M")
    measure(*FFMPEG, *source, "-vf", pan, *codec, path)


def engine_seconds(model: Path, frames: int) -> float:
    def runs_per_second(callers: int) -> float:
        command = [PROGRAM, "bench", model, "--json", "--seconds", 3, "--callers", callers]
        printed = subprocess.check_output(list(map(str, command)))
        return float(json.loads(printed)["runs_per_second"])

    return frames / max(runs_per_second(callers) for callers in (1, 4))


def ffmpeg_seconds(clip: Path, annotated: Path) -> float:
    def seconds(source: Path, *options: object) -> float:
        return measure(*FFMPEG, "-i", source, *options, "-f", "null", "-")[0]

    encoding = seconds(annotated, "-c:v", "libx264", "-preset", "ultrafast", "-qp", 26)
    return seconds(clip, "-pix_fmt", "rgb24") + encoding - seconds(annotated)


def main() -> None:
    parser = argparse.ArgumentParser(description="Time `ferrule detect` on a video.")
    parser.add_argument("--model", default="yolov8n", help="one of the exported detectors")
    parser.add_argument("--frames", type=int, default=300)
    parser.add_argument("--boxes", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    model, frames = models.path(arguments.model), arguments.frames

    with tempfile.TemporaryDirectory() as scratch:
        clip, long, out = (Path(scratch, name) for name in ("clip.mp4", "long.mp4", "out"))
        make_clip(clip, frames)
        results = run_ferrule(model, clip, out, "--format", "none")
        scores = sorted(each["score"] for result in results for each in result["detections"])
        flags = ("--confidence", scores[-arguments.boxes * frames :][0])
        detect = (PROGRAM, "detect", model, "--out", out, "--overwrite", *flags)

        seconds = defaultdict(list)
        for _ in range(arguments.rounds):
            seconds["The engine alone"].append(engine_seconds(model, frames))
            ours, memory = measure(*detect, clip)
            seconds["ffmpeg alone"].append(ffmpeg_seconds(clip, out / clip.name))
            seconds["ferrule detect"].append(ours)
            theirs, peer = run_ultralytics(model, clip, "--save", Path(scratch, "peer"), *flags)
            seconds["ultralytics, after its imports"].append(peer)
        results = list(map(json.loads, (out / "detections.jsonl").read_text().splitlines()))
        if not len(results) == len(theirs) == frames:
            raise RuntimeError(f"expected {frames} frames, got {len(results)} and {len(theirs)}")
        measure(*FFMPEG, "-stream_loop", 9, "-i", clip, "-c", "copy", long)
        _, long_memory = measure(*detect, long)

    boxes = [sum(len(frame["detections"]) for frame in each) for each in (results, theirs)]
    print(f"\n{processor.name()}; {arguments.model}, {frames} frames.")
    print(f"ferrule found {boxes[0]} boxes, and ultralytics {boxes[1]}.\n")
    report.print_header(["Program", "Seconds", "Frames a second"])
    medians = {name: statistics.median(each) for name, each in seconds.items()}
    for name, median in medians.items():
        report.print_row([name, f"{median:.2f}", f"{frames / median:.1f}"])
    engine, ffmpeg, ours, peer = medians.values()
    print(f"\nferrule / (engine + ffmpeg): {ours / (engine + ffmpeg):.2f}")
    print(f"ultralytics / ferrule: {peer / ours:.2f}")
    print(f"Peak memory: {memory:.0f} MiB, and {long_memory:.0f} MiB over ten times the frames")


if __name__ == "__main__":
    main()
