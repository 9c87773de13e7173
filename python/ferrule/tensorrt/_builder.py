"""Building a plan. It needs no card, and any number of threads may build at once."""

from collections.abc import Iterable
from typing import Any, NoReturn

from ferrule.tensorrt._common import (
    NO_CALIBRATORS,
    Dims,
    Enum,
    IHostMemory,
    ILogger,
    Object,
    Refused,
    logged,
)
from ferrule.tensorrt._network import INetworkDefinition
from ferrule.tensorrt._runtime import ICudaEngine, Runtime


class BuilderFlag(Enum):
    """Only FP16 and TF32 have an effect. A quantised model runs as it is written."""

    FP16 = 0
    INT8 = 1
    DEBUG = 2
    GPU_FALLBACK = 3
    STRICT_TYPES = 4
    REFIT = 5
    DISABLE_TIMING_CACHE = 6
    TF32 = 7
    SPARSE_WEIGHTS = 8
    OBEY_PRECISION_CONSTRAINTS = 9
    PREFER_PRECISION_CONSTRAINTS = 10
    DIRECT_IO = 11
    REJECT_EMPTY_ALGORITHMS = 12
    VERSION_COMPATIBLE = 13
    FP8 = 14
    BF16 = 15


# The next six are accepted, and change nothing.


class PreviewFeature(Enum):
    FASTER_DYNAMIC_SHAPES_0805 = 0
    DISABLE_EXTERNAL_TACTIC_SOURCES_FOR_CORE_0805 = 1
    PROFILE_SHARING_0806 = 2


class MemoryPoolType(Enum):
    WORKSPACE = 0
    DLA_MANAGED_SRAM = 1
    DLA_LOCAL_DRAM = 2
    DLA_GLOBAL_DRAM = 3
    TACTIC_DRAM = 4
    TACTIC_SHARED_MEMORY = 5


class DeviceType(Enum):
    GPU = 0
    DLA = 1


class ProfilingVerbosity(Enum):
    LAYER_NAMES_ONLY = 0
    NONE = 1
    DETAILED = 2


class HardwareCompatibilityLevel(Enum):
    NONE = 0
    AMPERE_PLUS = 1


class TacticSource(Enum):
    CUBLAS = 0
    CUBLAS_LT = 1
    CUDNN = 2
    EDGE_MASK_CONVOLUTIONS = 3
    JIT_CONVOLUTIONS = 4


class IInt8Calibrator:
    """A program may define one. A build cannot be given one."""


class IInt8EntropyCalibrator(IInt8Calibrator): ...


class IInt8EntropyCalibrator2(IInt8Calibrator): ...


class IInt8MinMaxCalibrator(IInt8Calibrator): ...


class ITimingCache(Object):
    """Nothing is timed in a build, so it stays empty."""

    def serialize(self) -> IHostMemory:
        return IHostMemory()

    def combine(self, input_cache: "ITimingCache", ignore_mismatch: bool) -> bool:
        return True


class IOptimizationProfile:
    def __init__(self) -> None:
        self._shapes: dict[str, list[Dims]] = {}

    def set_shape(
        self, input: str, min: Iterable[int], opt: Iterable[int], max: Iterable[int]
    ) -> None:
        self._shapes[input] = [Dims(min), Dims(opt), Dims(max)]

    def get_shape(self, input: str) -> list[Dims]:
        return [Dims(shape) for shape in self._shapes[input]]

    def set_shape_input(self, *arguments: object, **named: object) -> NoReturn:
        raise Refused(
            "set_shape_input",
            "ferrule takes no shape tensors as inputs here: use its own interface",
        )


class _WithoutCalibrator(Object):
    @property
    def int8_calibrator(self) -> None:
        return None

    @int8_calibrator.setter
    def int8_calibrator(self, calibrator: object) -> None:
        if calibrator is not None:
            raise Refused("int8_calibrator", NO_CALIBRATORS)


class IBuilderConfig(_WithoutCalibrator):
    """What tunes TensorRT's search for kernels is accepted. ferrule has no such search."""

    max_workspace_size = 0

    def __init__(self) -> None:
        self.flags = 1 << BuilderFlag.TF32
        self._profiles: list[list[dict[str, list[int]]]] = []

    def set_flag(self, flag: BuilderFlag) -> None:
        self.flags |= 1 << flag

    def clear_flag(self, flag: BuilderFlag) -> None:
        self.flags &= ~(1 << flag)

    def get_flag(self, flag: BuilderFlag) -> bool:
        return bool(self.flags & 1 << flag)

    def add_optimization_profile(self, profile: IOptimizationProfile) -> int:
        shapes = profile._shapes
        self._profiles.append([{name: list(shapes[name][i]) for name in shapes} for i in range(3)])
        return len(self._profiles) - 1

    @property
    def num_optimization_profiles(self) -> int:
        return len(self._profiles)

    def set_memory_pool_limit(self, pool: int, pool_size: int) -> None:
        if pool == MemoryPoolType.WORKSPACE:
            self.max_workspace_size = pool_size

    def get_memory_pool_limit(self, pool: int) -> int:
        return self.max_workspace_size if pool == MemoryPoolType.WORKSPACE else 0

    def create_timing_cache(self, serialized_timing_cache: object) -> ITimingCache:
        return ITimingCache()

    def get_timing_cache(self) -> ITimingCache:
        return ITimingCache()

    def get_tactic_sources(self) -> int:
        return 0

    def _accept(self, *arguments: Any, **named: Any) -> bool:
        return True

    set_timing_cache = set_tactic_sources = set_calibration_profile = set_preview_feature = _accept


class Builder(_WithoutCalibrator):
    platform_has_fast_fp16 = platform_has_tf32 = True
    platform_has_fast_int8 = False
    num_DLA_cores = 0
    max_batch_size = 1  # An ONNX model has its batch in its shapes.
    fp16_mode = False  # TensorRT 7's, for `build_cuda_engine`.

    def __init__(self, logger: ILogger) -> None:
        self.logger = logger

    def create_network(self, flags: int = 0) -> INetworkDefinition:
        return INetworkDefinition()

    def create_builder_config(self) -> IBuilderConfig:
        return IBuilderConfig()

    def create_optimization_profile(self) -> IOptimizationProfile:
        return IOptimizationProfile()

    def build_serialized_network(
        self, network: INetworkDefinition, config: IBuilderConfig
    ) -> IHostMemory | None:
        if network._model is None:
            self.logger.log(
                ILogger.Severity.ERROR, "the network is empty: parse an ONNX model into it"
            )
            return None
        ports = [tensor._edited() for tensor in network._tensors]
        flags = config.get_flag(BuilderFlag.FP16), config.get_flag(BuilderFlag.TF32)
        plan = logged(self.logger, network._model.build, ports, config._profiles, *flags)
        return None if plan is None else IHostMemory(plan)

    def build_engine(
        self, network: INetworkDefinition, config: IBuilderConfig
    ) -> ICudaEngine | None:
        plan = self.build_serialized_network(network, config)
        return None if plan is None else Runtime(self.logger).deserialize_cuda_engine(plan)

    build_engine_with_config = build_engine

    def build_cuda_engine(self, network: INetworkDefinition) -> ICudaEngine | None:
        config = IBuilderConfig()
        if self.fp16_mode:
            config.set_flag(BuilderFlag.FP16)
        return self.build_engine(network, config)
