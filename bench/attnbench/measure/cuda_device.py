"""As a script, prints the UUID of each device that CUDA sees, in its order."""

import ctypes
from collections.abc import Iterator
from uuid import UUID


def uuids() -> Iterator[UUID]:
    cuda = ctypes.CDLL("libcuda.so.1")
    count, device, uuid = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(16)
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return
    for ordinal in range(count.value):
        # The first version of this function gives a MIG slice's parent.
        if cuda.cuDeviceGet(ctypes.byref(device), ordinal) or cuda.cuDeviceGetUuid_v2(uuid, device):
            return
        yield UUID(bytes=uuid.raw)


if __name__ == "__main__":
    print(*uuids(), sep="\n")
