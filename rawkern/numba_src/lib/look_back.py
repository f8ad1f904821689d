"""Tile status for decoupled look-back: the blocks of one launch pass totals through global memory.

That memory starts as zeros. A word carries its own tag, so relaxed loads and stores need no fence. A block
takes its tile by ticket, from an atomic counter, and waits only for lower tickets, whose blocks are running
or done, in whatever order the GPU starts them.
"""

from numba import cuda

from rawkern.numba_src.lib.atomic import make_atomic_add
from rawkern.numba_src.lib.base import (
    Function,
    Pointer,
    Type,
    advance,
    device,
    from_bits,
    int32,
    int64,
    ptx,
    reused,
    size_of,
    uint32,
    unrolled,
)
from rawkern.numba_src.lib.block_reduce import State
from rawkern.numba_src.lib.llvm.elements import to_bits

_LETTERS = {int32: "r", int64: "l"}

# For each type of word.
LOAD_RELAXED = {
    Word: ptx(f"ld.relaxed.gpu.global.b{Word.bitwidth} $result, [$at];", returns=letter, at="l")
    for Word, letter in _LETTERS.items()
}
STORE_RELAXED = {
    Word: ptx(f"st.relaxed.gpu.global.b{Word.bitwidth} [$at], $word;", at="l", word=letter)
    for Word, letter in _LETTERS.items()
}

pause = ptx("nanosleep.u32 40;")  # leaves L2 to the block that is being waited for


@reused
def make_take_ticket(Word: Type) -> Function:
    fetch_add = make_atomic_add(Word)

    @device
    def take_ticket(counter: Pointer, slot: Pointer) -> int:
        """Draw this block's ticket: how many blocks drew one before it.

        Every thread makes the call; `slot` is shared memory.
        """
        if cuda.threadIdx.x == 0:
            slot[0] = fetch_add(counter, 1)
        cuda.syncthreads()
        return slot[0]

    return take_ticket


@reused
def make_status(Kind: Type) -> tuple[Function, Function]:
    """`publish_status` writes a tile's status, and `await_status` spins until it has the given tag.

    A status has a word for each 32 bits of a state, with the tag above them.
    """
    WORDS, load_relaxed, store_relaxed = size_of(Kind) // 4, LOAD_RELAXED[int64], STORE_RELAXED[int64]

    @device
    def publish_status(status: Pointer, slot: int, tag: int, state: State) -> None:
        for k in unrolled(WORDS):
            store_relaxed(
                advance(status, slot * WORDS + k), int64(tag) << 32 | uint32(to_bits(state) >> 32 * k)
            )

    @device
    def await_status(status: Pointer, slot: int, tag: int) -> State:
        while True:
            low = load_relaxed(advance(status, slot * WORDS))
            high = load_relaxed(advance(status, slot * WORDS + 1)) if WORDS > 1 else low
            if int32(low >> 32) == tag and int32(high >> 32) == tag:
                return from_bits(Kind, high << 32 | uint32(low))
            pause()

    return publish_status, await_status
