"""ferrule.ray's `put`, `load` and Predictor."""

import numpy as np
import pytest

import ferrule

X = np.arange(33, dtype=np.float32).reshape(11, 3)


@pytest.fixture
def in_actor(ray):
    """Calls a function in a new actor with these resources, and raises what that raises."""

    class Caller:
        def call(self, function):
            return function()

    def call(function, **resources):
        actor = ray.remote(Caller).options(**resources).remote()
        return ray.get(actor.call.remote(function))

    return call


@pytest.mark.parametrize("rows", ["n", 3])
def test_outputs_take_the_place_of_inputs(ray, affine, rows):
    data = ray.data.from_items([{"x": x, "id": i} for i, x in enumerate(X)], override_num_blocks=2)
    results = data.map_batches(
        ferrule.ray.Predictor,
        fn_constructor_args=[ferrule.ray.put(affine(rows))],
        fn_constructor_kwargs={"outputs": ["y"]},
        batch_size=4,
    ).take_all()
    results.sort(key=lambda row: row["id"])
    assert [list(row) for row in results] == [["id", "y"]] * len(X)
    np.testing.assert_array_equal([row["y"] for row in results], 2 * X + 1)


def test_a_batch_that_does_not_fit_is_refused(ray, affine, in_actor):
    model = ferrule.ray.put(affine())

    def refusals():
        import ferrule.ray

        predictor = ferrule.ray.Predictor(model)
        for batch, message in [
            ({"z": X}, r"columns for the inputs \['x'\], got \['z'\]"),
            ({"x": X, "y": X}, r"the outputs \['y'\] would replace columns"),
            ({"x": X[:, :2]}, r'input "x": expected float32 \[n, 3\]'),
            ({"x": X}, r'output "total": expected 11 rows, as in the inputs, got the shape \[\]'),
        ]:
            with pytest.raises(ferrule.InvalidArgument, match=message):
                predictor(batch)

    in_actor(refusals)


def device_of(model, **options):
    def description():
        import ferrule.ray

        return ferrule.ray.load(model, **options).device.description

    return description


@pytest.mark.parametrize(("cpus", "threads"), [(0.5, "1 thread)"), (2, "2 threads)")])
def test_threads_are_the_cpus_given(ray, affine, in_actor, cpus, threads):
    assert in_actor(device_of(ferrule.ray.put(affine())), num_cpus=cpus).endswith(threads)


def test_a_gpu_that_was_given_is_demanded(ray, affine, in_actor):
    with pytest.raises(ferrule.DeviceUnavailable, match='device "cuda"'):
        in_actor(device_of(ferrule.ray.put(affine())), num_gpus=1)


def test_a_path_and_a_device_may_be_named(ray, affine, in_actor, tmp_path):
    (tmp_path / "model.onnx").write_bytes(affine())
    assert in_actor(device_of(tmp_path / "model.onnx", device="cpu"), num_gpus=1).startswith("cpu")


def test_mistakes_show_before_any_actor_starts(ray, affine, tmp_path):
    with pytest.raises(ferrule.NotFound):
        ferrule.ray.put(tmp_path / "missing.onnx")
    with pytest.raises(ferrule.InvalidModel):
        ferrule.ray.put(b"<html></html>")
    with pytest.raises(ferrule.InvalidArgument, match="give Ray the class"):
        ferrule.ray.Predictor(ferrule.ray.put(affine()))
