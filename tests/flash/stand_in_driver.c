// Stands in for libcuda.so.1: an H100 that runs nothing, and keeps the bytes of the last launch.

#include <cuda.h>
#include <stdint.h>
#include <string.h>

// The test sets the sizes of the next kernel's parameters, ended by 0, and reads the rest.
int parameter_sizes[256];
char last_launch[1 << 14];
int last_launch_size, launch_count;

static void keep(const void *bytes, size_t size) {
  memcpy(last_launch + last_launch_size, bytes, size);
  last_launch_size += size;
}
#define KEEP(value) keep(&(value), sizeof(value))

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters,
                          void **extra) {
  launch_count++;
  last_launch_size = 0;
  KEEP(function);
  KEEP(config->gridDimX), KEEP(config->gridDimY), KEEP(config->gridDimZ);
  KEEP(config->blockDimX), KEEP(config->blockDimY), KEEP(config->blockDimZ);
  KEEP(config->sharedMemBytes), KEEP(config->hStream), KEEP(config->numAttrs);
  for (unsigned i = 0; i < config->numAttrs; i++) KEEP(config->attrs[i].id);
  for (int i = 0; parameter_sizes[i]; i++) keep(parameters[i], parameter_sizes[i]);
  return CUDA_SUCCESS;
}

// Every argument reaches the descriptor's bytes, and what breaks TMA's limits is refused.
CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
                                void *address, const cuuint64_t *shape, const cuuint64_t *strides,
                                const cuuint32_t *box, const cuuint32_t *steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  struct {
    void *address;
    uint64_t shape[5], strides[4];
    uint16_t box[5], steps[5];
    uint8_t modes[6];
  } *fields = memset(map, 0, sizeof *map);
  _Static_assert(sizeof *fields <= sizeof *map, "the fields must fit a descriptor");
  if (rank < 1 || rank > 5 || (uintptr_t)address % 16) return CUDA_ERROR_INVALID_VALUE;
  fields->address = address;
  memcpy(fields->modes, (uint8_t[]){type, rank, interleave, swizzle, promotion, fill}, 6);
  for (unsigned i = 0; i < rank; i++) {
    if (!shape[i] || !box[i] || box[i] > 256) return CUDA_ERROR_INVALID_VALUE;
    if (i && strides[i - 1] % 16) return CUDA_ERROR_INVALID_VALUE;
    fields->shape[i] = shape[i], fields->box[i] = box[i], fields->steps[i] = steps[i];
    if (i) fields->strides[i - 1] = strides[i - 1];
  }
  return CUDA_SUCCESS;
}

#define ANSWER(place, value) return *(place) = (value), CUDA_SUCCESS

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  static uintptr_t loaded;
  ANSWER(module, (CUmodule)++loaded);
}
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  ANSWER(function, (CUfunction)module);
}
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
  ANSWER(value, which == CU_DEVICE_ATTRIBUTE_WARP_SIZE ? 32 : 227 * 1024);  // else, shared memory
}
CUresult cuFuncGetAttribute(int *value, CUfunction_attribute which, CUfunction function) {
  ANSWER(value, which == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0);
}
CUresult cuPointerGetAttribute(void *value, CUpointer_attribute which, CUdeviceptr pointer) {
  ANSWER((CUdeviceptr *)value, pointer);
}
CUresult cuCtxGetCurrent(CUcontext *context) { ANSWER(context, (CUcontext)1); }
CUresult cuCtxGetDevice(CUdevice *device) { ANSWER(device, 0); }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { ANSWER(device, ordinal); }
CUresult cuDriverGetVersion(int *version) { ANSWER(version, CUDA_VERSION); }
CUresult cuGetErrorString(CUresult error, const char **text) { ANSWER(text, "stand-in refused"); }

// These take the symbol's name but not its declaration, as they ignore their arguments.
#define ALWAYS(result, name)               \
  CUresult always_##name(void) asm(#name); \
  CUresult always_##name(void) { return result; }

ALWAYS(CUDA_SUCCESS, cuInit)
ALWAYS(CUDA_SUCCESS, cuCtxSetCurrent)
ALWAYS(CUDA_SUCCESS, cuFuncSetAttribute)
ALWAYS(CUDA_SUCCESS, cuFuncSetCacheConfig)
ALWAYS(CUDA_SUCCESS, cuModuleUnload)
ALWAYS(CUDA_ERROR_NOT_SUPPORTED, cuCtxGetLimit)
ALWAYS(CUDA_ERROR_NOT_SUPPORTED, cuCtxSetLimit)
ALWAYS(CUDA_ERROR_NOT_SUPPORTED, cuDeviceGetCount)
ALWAYS(CUDA_ERROR_NOT_SUPPORTED, cuDevicePrimaryCtxRetain)
ALWAYS(CUDA_ERROR_NOT_SUPPORTED, cuPointerGetAttributes)
ALWAYS(CUDA_ERROR_NOT_SUPPORTED, cuStreamIsCapturing)
