"""A stand-in for `cupy.cuda.nccl` between threads on the simulator, so that CI covers all around NCCL."""

import itertools
import queue

import numpy as np

from rawkern._core import dtypes
from rawkern._runtime.devices import get_device

TYPES = [np.dtype(name) for name in ("i1", "u1", "i4", "u4", "i8", "u8", "f2", "f4", "f8", dtypes.BFLOAT16)]
OPERATIONS = [np.sum, np.prod, np.max, np.min, np.mean]


class HostNccl:
    def __init__(self, size):
        self.mail = {pair: queue.Queue() for pair in itertools.product(range(size), repeat=2)}

    def NcclCommunicator(self, size, key, rank):
        return Rank(self.mail, size, rank)


def load(address, count, kind):
    device, values = get_device(), np.empty(count, TYPES[kind])
    if count:
        device.download(values, address, device.current_stream())
        device.current_stream().synchronize()
    return values


def store(address, values):
    if values.size:
        get_device().upload(address, values, get_device().current_stream())


class Rank:
    def __init__(self, mail, size, rank):
        self.mail, self.size, self.rank = mail, size, rank

    def take(self, peer):
        values = self.mail[peer, self.rank].get(timeout=60)
        if values is None:
            raise RuntimeError("NCCL was aborted")
        return values

    def destroy(self):
        self.mail = None

    def abort(self):
        for peer in range(self.size):
            self.mail[peer, self.rank].put(None)

    def gathered(self, source, count, kind):
        for peer in range(self.size):
            self.send(source, count, kind, peer, None)
        return np.stack([self.take(peer) for peer in range(self.size)])

    def combined(self, source, count, kind, op):
        return OPERATIONS[op](self.gathered(source, count, kind), 0).astype(TYPES[kind])

    def send(self, source, count, kind, peer, stream):
        self.mail[self.rank, peer].put(load(source, count, kind))

    def recv(self, target, count, kind, peer, stream):
        store(target, self.take(peer))

    def allGather(self, source, target, count, kind, stream):
        store(target, self.gathered(source, count, kind))

    def broadcast(self, source, target, count, kind, root, stream):
        store(target, self.gathered(source, count, kind)[root])

    def allReduce(self, source, target, count, kind, op, stream):
        store(target, self.combined(source, count, kind, op))

    def reduce(self, source, target, count, kind, op, root, stream):
        store(target, self.combined(source, count, kind, op)[: count if self.rank == root else 0])

    def reduceScatter(self, source, target, count, kind, op, stream):
        store(target, np.split(self.combined(source, count * self.size, kind, op), self.size)[self.rank])
