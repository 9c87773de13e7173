"""Loading a plan, and running it on the caller's buffers."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ferrule import _core
from ferrule._errors import InvalidArgument
from ferrule.tensorrt._common import (
    IS_10,
    DataType,
    Dims,
    Enum,
    IHostMemory,
    ILogger,
    Object,
    as_bytes,
    logged,
    shown_type,
    succeeds,
    volume,
)


class TensorIOMode(Enum):
    NONE = 0
    INPUT = 1
    OUTPUT = 2


class TensorLocation(Enum):
    DEVICE = 0
    HOST = 1


class TensorFormat(Enum):
    LINEAR = 0


class ExecutionContextAllocationStrategy(Enum):
    STATIC = 0
    ON_PROFILE_CHANGE = 1
    USER_MANAGED = 2


class IOutputAllocator:
    """Gives the memory of an output whose size only a run shows. Override either `reallocate`."""

    def reallocate_output(
        self, tensor_name: str, memory: int, size: int, alignment: int
    ) -> int | None:
        return None

    def reallocate_output_async(
        self, tensor_name: str, memory: int, size: int, alignment: int, stream: int
    ) -> int | None:
        return self.reallocate_output(tensor_name, memory, size, alignment)

    def notify_shape(self, tensor_name: str, shape: Dims) -> None:
        pass


class ICudaEngine(Object):
    """A binding is a tensor in a profile: its index is the tensor's, after earlier profiles'.
    A name or an index that the engine lacks raises InvalidArgument."""

    max_batch_size = 1
    has_implicit_batch_dimension = refittable = False
    device_memory_size = device_memory_size_v2 = 0  # A context has working memory of its own.

    def __init__(self, engine: _core.TrtEngine, logger: ILogger) -> None:
        self._engine = engine
        self._logger = logger
        self._ports = engine.ports()
        self._names = [name for name, *_ in self._ports]
        self._has_bindings = not IS_10
        self._settled: dict[str, bool] = {}
        self.name = engine.name()
        self.num_layers = engine.node_count()
        self.num_io_tensors = len(self._ports)
        self.num_optimization_profiles = engine.profile_count()
        self._bindings = self._names + [
            f"{name} [profile {profile}]"
            for profile in range(1, self.num_optimization_profiles)
            for name in self._names
        ]

    def serialize(self) -> IHostMemory:
        return IHostMemory(self._engine.plan())

    def create_execution_context(self, strategy: object = None) -> "IExecutionContext":
        return IExecutionContext(self)

    create_execution_context_without_device_memory = create_execution_context

    def __len__(self) -> int:
        return len(self._bindings if self._has_bindings else self._names)

    def __iter__(self) -> Iterator[str]:
        return iter(self._bindings[: len(self)])

    def __getitem__(self, key: int | str) -> str | int:
        return self.get_binding_index(key) if isinstance(key, str) else self._bindings[key]

    # Tensors by name.

    def get_tensor_name(self, index: int) -> str:
        return self._names[index]

    def get_tensor_mode(self, name: str) -> TensorIOMode:
        if name not in self._names:
            return TensorIOMode.NONE
        return TensorIOMode.INPUT if self._is_input(self._named(name)) else TensorIOMode.OUTPUT

    def get_tensor_shape(self, name: str) -> Dims:
        return Dims(self._ports[self._named(name)][3])

    def get_tensor_dtype(self, name: str) -> DataType:
        return self._type(self._named(name))

    def get_tensor_profile_shape(self, name: str, profile_index: int) -> list[Dims]:
        return self._bounds(profile_index, self._named(name))

    def get_tensor_location(self, name: str) -> TensorLocation:
        return TensorLocation.DEVICE

    def get_tensor_format(self, name: str, profile_index: int = 0) -> TensorFormat:
        return TensorFormat.LINEAR

    def is_shape_inference_io(self, name: str) -> bool:
        return False

    # Bindings by index or by name. TensorRT 10 has none, so a program that uses them is older.

    @property
    def num_bindings(self) -> int:
        self._has_bindings = True
        return len(self._bindings)

    def get_binding_index(self, name: str) -> int:
        return self._bindings.index(name) if name in self._bindings[: self.num_bindings] else -1

    def get_binding_name(self, index: int) -> str:
        self._bound(index)
        return self._bindings[index]

    def binding_is_input(self, binding: int | str) -> bool:
        return self._is_input(self._bound(binding))

    def get_binding_shape(self, binding: int | str) -> Dims:
        return Dims(self._ports[self._bound(binding)][3])

    def get_binding_dtype(self, binding: int | str) -> DataType:
        return self._type(self._bound(binding))

    def get_profile_shape(self, profile_index: int, binding: int | str) -> list[Dims]:
        return self._bounds(profile_index, self._bound(binding))

    def is_shape_binding(self, binding: int | str) -> bool:
        return False

    def _named(self, name: str) -> int:
        if name not in self._names:
            raise InvalidArgument(f"the model has no input or output {name!r}")
        return self._names.index(name)

    def _bound(self, binding: int | str) -> int:
        index = self.get_binding_index(binding) if isinstance(binding, str) else binding
        if not 0 <= index < self.num_bindings:
            raise InvalidArgument(f"the engine has no binding {binding!r}")
        return index % self.num_io_tensors

    def _is_input(self, index: int) -> bool:
        return self._ports[index][2]

    def _has_int64(self) -> bool:
        """Older programs have int32. The first answer stands, since buffers follow from it."""
        return self._settled.setdefault("has_int64", not self._has_bindings)

    def _type(self, index: int) -> DataType:
        return shown_type(self._ports[index][1], self._has_int64)

    def _bounds(self, profile: int, index: int) -> list[Dims]:
        return [Dims(self._engine.profile_shape(profile, index, bound)) for bound in range(3)]


class IExecutionContext(Object):
    """A run starts after the work on its stream, and has ended when the call returns."""

    all_shape_inputs_specified = True

    def __init__(self, engine: ICudaEngine) -> None:
        self.engine = engine
        self._logger = engine._logger
        self._context = engine._engine.create_context()
        self._profile = 0
        self._addresses = [0] * engine.num_io_tensors
        self._allocators: dict[int, IOutputAllocator] = {}

    @property
    def active_optimization_profile(self) -> int:
        return self._profile

    @active_optimization_profile.setter
    def active_optimization_profile(self, profile: int) -> None:
        self._context.set_profile(profile)
        self._profile = profile

    def set_optimization_profile_async(self, profile_index: int, stream_handle: object) -> bool:
        return succeeds(self._logger, setattr, self, "active_optimization_profile", profile_index)

    def set_device_memory(self, memory: object, size: int) -> None:
        pass

    def update_device_memory_size_for_shapes(self) -> int:
        return 0

    def infer_shapes(self) -> list[str]:
        """The inputs that still have no shape."""
        inputs = filter(self.engine._is_input, range(self.engine.num_io_tensors))
        return [self.engine._names[index] for index in inputs if -1 in self._shape(index)]

    @property
    def all_binding_shapes_specified(self) -> bool:
        return not self.infer_shapes()

    # Tensors by name.

    def set_input_shape(self, name: str, shape: Iterable[int]) -> bool:
        return succeeds(
            self._logger, self._context.set_shape, self.engine._named(name), Dims(shape)
        )

    def get_tensor_shape(self, name: str) -> Dims:
        return self._shape(self.engine._named(name), True)

    def get_max_output_size(self, name: str) -> int:
        """-1 if only a run shows it."""
        return self._bytes(self.engine._named(name))

    def set_tensor_address(self, name: str, memory: Any) -> bool:
        self._addresses[self.engine._named(name)] = _address(memory)
        return True

    def get_tensor_address(self, name: str) -> int:
        return self._addresses[self.engine._named(name)]

    def set_output_allocator(self, name: str, output_allocator: IOutputAllocator) -> bool:
        self._allocators[self.engine._named(name)] = output_allocator
        return True

    def get_output_allocator(self, name: str) -> IOutputAllocator | None:
        return self._allocators.get(self.engine._named(name))

    def execute_async_v3(self, stream_handle: Any) -> bool:
        return succeeds(self._logger, self._run, self._addresses, _address(stream_handle))

    def execute_v2(self, bindings: Iterable[Any]) -> bool:
        return succeeds(self._logger, self._run, self._of_this_profile(bindings), 0)

    # Bindings by index.

    def set_binding_shape(self, binding: int, shape: Iterable[int]) -> bool:
        return succeeds(
            self._logger, self._context.set_shape, self.engine._bound(binding), Dims(shape)
        )

    def get_binding_shape(self, binding: int) -> Dims:
        return self._shape(self.engine._bound(binding), True)

    def execute_async_v2(
        self, bindings: Iterable[Any], stream_handle: Any, input_consumed: object = None
    ) -> bool:
        self.engine._has_bindings = True
        return succeeds(
            self._logger, self._run, self._of_this_profile(bindings), _address(stream_handle)
        )

    def execute_async(
        self,
        batch_size: int = 1,
        bindings: Iterable[Any] = (),
        stream_handle: Any = 0,
        input_consumed: object = None,
    ) -> bool:
        """An ONNX model has its batch in its shapes."""
        return self.execute_async_v2(bindings, stream_handle)

    execute = execute_async

    def _of_this_profile(self, bindings: Iterable[Any]) -> list[int]:
        count = self.engine.num_io_tensors
        first = self._profile * count if self.engine._has_bindings else 0
        return [_address(each) for each in bindings][first : first + count]

    def _shape(self, index: int, after_run: bool = False) -> Dims:
        """If the inputs' shapes do not go together, the logger is told, and it is unknown."""
        return Dims(logged(self._logger, self._context.shape, index, after_run))

    def _bytes(self, index: int, after_run: bool = False) -> int:
        shape = self._shape(index, after_run)
        return -1 if -1 in shape else volume(shape) * self.engine._type(index).itemsize

    def _allocate(self, index: int, current: int, after_run: bool, stream: int) -> int:
        allocator, name = self._allocators[index], self.engine._names[index]
        memory = allocator.reallocate_output_async(
            name, current, self._bytes(index, after_run), 256, stream
        )
        allocator.notify_shape(name, self._shape(index, after_run))
        return _address(memory)

    def _run(self, given: Sequence[int], stream: int) -> None:
        buffers, held = list(given), []
        for index, name in enumerate(self.engine._names[: len(given)]):
            if self.engine._is_input(index):
                continue
            if index in self._allocators and self._bytes(index) < 0:
                held.append(index)
                buffers[index] = 0
                continue
            if index in self._allocators:
                buffers[index] = self._allocate(index, given[index], False, stream)
            if buffers[index] == 0 and self._bytes(index) != 0:
                raise InvalidArgument(f'output "{name}" has no address')
        self._context.run(buffers, stream, self.engine._has_int64())
        for index in held:
            self._context.store(index, self._allocate(index, given[index], True, stream), stream)


def _address(pointer: Any) -> int:
    """The CUDA packages' pointers and streams convert to int."""
    return 0 if pointer is None else int(pointer)


class Runtime(Object):
    num_DLA_cores = 0

    def __init__(self, logger: ILogger) -> None:
        self.logger = logger

    def deserialize_cuda_engine(self, serialized_engine: Any) -> ICudaEngine | None:
        engine = logged(self.logger, _core.TrtEngine.load, as_bytes(serialized_engine))
        if engine is None:
            return None
        for warning in engine.warnings():
            self.logger.log(ILogger.Severity.WARNING, warning)
        return ICudaEngine(engine, self.logger)
