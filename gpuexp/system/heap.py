"""Gives each process a heap of its own.

glibc returns a freed tensor's memory to the system, and faults it in again for the next one, unless some small block
happens to lie above it. That alone can make the same code four times as slow in one launch of a script as in the next.
Forks start from one heap, and would all fall the same way, so that five processes were one draw. Here they only
allocate and free some small blocks, as any program does. No setting of the allocator is changed.
"""

import ctypes
import random
import sys

_BLOCKS, _SMALLEST_BITS, _LARGEST_BITS = 200, 4, 10


class Scatter:
    """Holds a random set of small blocks, from C's allocator and from Python's."""

    def __init__(self) -> None:
        self._random = random.Random()
        self._held: list[tuple[int, bytes]] = []
        self._libc = ctypes.PyDLL(None) if sys.platform == "linux" else None
        if self._libc:
            self._libc.malloc.restype = ctypes.c_void_p
            self._libc.malloc.argtypes, self._libc.free.argtypes = [ctypes.c_size_t], [ctypes.c_void_p]

    def redraw(self) -> None:
        if not self._libc:
            return
        sizes = [int(2 ** self._random.uniform(_SMALLEST_BITS, _LARGEST_BITS)) for _ in range(_BLOCKS)]
        self._held += [(self._libc.malloc(size), bytes(size)) for size in sizes]
        self._random.shuffle(self._held)
        for address, _ in self._held[len(self._held) // 2 :]:
            self._libc.free(address)
        del self._held[len(self._held) // 2 :]
