"""Card memory for the inputs that clients bind from the host."""

import collections
import weakref

from ferrule._device_tensor import DeviceTensor
from ferrule._engine import Engine
from ferrule._values import Array

_MOST_SPARES = 16

_Blocks = dict[str, DeviceTensor | None]

# What each session's bindings have left for the next, since many clients make one for each run.
_spares: weakref.WeakKeyDictionary[Engine, collections.deque[_Blocks]]
_spares = weakref.WeakKeyDictionary()


class Staging:
    """One binding's copies of its inputs. For one thread at a time.

    Each keeps its address from one copy to the next, so that runs keep their graph, and nothing is
    freed, which would wait for the whole card.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        spares = _spares.setdefault(engine, collections.deque(maxlen=_MOST_SPARES))
        try:
            self._blocks = spares.pop()
        except IndexError:
            self._blocks = dict.fromkeys(engine.session.card_inputs())
        # Not at exit, when this binding may still be in use.
        weakref.finalize(self, spares.append, self._blocks).atexit = False

    def copy(self, name: str, array: Array) -> Array | DeviceTensor:
        """On the card, if that is where runs read the input. It then overwrites the last copy."""
        fits = name in self._blocks and array.dtype.name == self.engine.input_types[name].name
        if not fits or array.size == 0:
            return array.copy()
        card, block = self.engine.device, self._blocks[name]
        if block is None or block.nbytes < array.nbytes:
            # What has grown once will grow again.
            room = max(array.nbytes, block.nbytes * 3 // 2 if block else 0)
            block = self._blocks[name] = DeviceTensor.empty([room], "uint8", card)
        copy = DeviceTensor.from_pointer(block.address, array.shape, array.dtype, card, owner=block)
        copy.copy_from(array)
        return copy
