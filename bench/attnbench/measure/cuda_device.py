"""As a script, prints the UUID of the device that CUDA numbers 0, or nothing if it has none."""

import ctypes
from uuid import UUID


def first_uuid() -> UUID | None:
    cuda = ctypes.CDLL("libcuda.so.1")
    device, uuid = ctypes.c_int(), ctypes.create_string_buffer(16)
    failed = (
        cuda.cuInit(0)
        or cuda.cuDeviceGet(ctypes.byref(device), 0)
        or cuda.cuDeviceGetUuid_v2(uuid, device)  # the first version gives a MIG slice's parent
    )
    return None if failed else UUID(bytes=uuid.raw)


if __name__ == "__main__":
    print(first_uuid() or "")
