"""What ferrule raises. The extension finds each class by the name of its C++ ErrorCode."""


class Error(Exception):
    """The base of all that ferrule raises. A session stays usable after any but Closed."""


class InvalidArgument(Error, ValueError):
    """An input or an option is wrong."""


class InvalidModel(Error):
    """The file is not a valid model."""


class Unsupported(Error, NotImplementedError):
    """The model is valid, but ferrule cannot run it."""


class NotFound(Error, FileNotFoundError):
    """A file is missing or cannot be read."""


class DeviceUnavailable(Error):
    """The device asked for is not there."""


class OutOfMemory(Error, MemoryError):
    """Memory, or the session's limit on it, ran out."""


class Cancelled(Error):
    """The run was stopped through `RunOptions.terminate`."""


class TimedOut(Error, TimeoutError):
    """The run passed its timeout."""


class Closed(Error):
    """The session was closed."""


class WorkerCrashed(Error):
    """The process that an isolated session runs in has died. The next call starts another."""
