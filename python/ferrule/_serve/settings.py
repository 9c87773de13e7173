"""The server's limits, and how it schedules runs."""

from dataclasses import dataclass

from ferrule import _arguments
from ferrule._errors import InvalidArgument

_LARGEST_REQUEST = 2**31 - 1  # gRPC's own limit.
_LONGEST_SECONDS = 1e6


@dataclass(frozen=True, kw_only=True)
class Settings:
    max_request_bytes: int = 64 << 20
    """For a request's body, both as it comes and once it is decompressed."""
    max_queue: int = 128
    """The most requests that one model has under way, from their first byte to their answer."""
    timeout: float = 60
    """The seconds for a request to arrive, wait and run. Its answer has as many to leave."""
    max_batch: int = 1
    """The most rows in a batch of several requests."""
    batch_delay: float = 0
    """The seconds for which a request may wait for others to fill its batch."""
    concurrency: int = 0
    """The runs of one model at once. 0 chooses by the device and the batching."""

    def __post_init__(self) -> None:
        _arguments.whole_number("the request size", self.max_request_bytes, 1, 1 << 62)
        _arguments.whole_number("the queue's length", self.max_queue, 1, 1 << 20)
        _arguments.whole_number("the batch size", self.max_batch, 1, 1 << 20)
        _arguments.whole_number("the concurrency", self.concurrency, 0, 4096)
        if not 0 <= self.batch_delay < self.timeout <= _LONGEST_SECONDS:
            raise InvalidArgument(
                f"expected a timeout above the batch delay, which is {self.batch_delay:g} s, "
                f"and up to {_LONGEST_SECONDS:.0f} s, got {self.timeout:g} s"
            )

    @property
    def max_message_bytes(self) -> int:
        return min(self.max_request_bytes, _LARGEST_REQUEST)

    @property
    def max_queue_bytes(self) -> int:
        """For the bodies of all the requests that one model has under way."""
        return 16 * max(self.max_request_bytes, Settings.max_request_bytes)
