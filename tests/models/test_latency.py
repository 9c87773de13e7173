"""The latency benchmark's own logic. Nothing here is timed."""

from bench import latency, models


def test_a_ratio_is_taken_within_rounds_against_the_faster_rival():
    times = {"ferrule": [1, 10, 10], "a": [2, 20, 5], "b": [3, 30, 8], "c": [1.5, 9, 15]}
    assert latency.speed_up(times, ["a", "b", "absent"]) == 2
    assert latency.speed_up(times, ["a", "c"]) == 1.5
    assert latency.speed_up(times, ["absent"]) is None


def test_a_peer_that_fails_is_named_and_passed_over(capsys):
    assert latency.can_run("onnxruntime", "mobilenetv2", "default")
    assert models.path("magika")  # It has no input that the benchmark's feeds name.
    assert not latency.can_run("onnxruntime", "magika", "default")
    assert "onnxruntime fails on magika" in capsys.readouterr().err
