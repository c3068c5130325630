// The C library of voxelops: the ops of LiDAR and 3D perception, on the CPU and on CUDA.
//
// Each op is `voxelops_<op>(context, args, results)`. Start every struct from zeros, and in C set
// its `struct_size` to its `sizeof`. Later releases only append fields, whose zero keeps today's
// behaviour. Any function may be called from several threads at once, and none throws.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifndef _WIN32
#define VOXELOPS_VISIBLE __attribute__((visibility("default")))
#elif defined(VOXELOPS_BUILDING)
#define VOXELOPS_VISIBLE __declspec(dllexport)
#else
#define VOXELOPS_VISIBLE __declspec(dllimport)
#endif

#ifdef __cplusplus
#define VOXELOPS_API extern "C" VOXELOPS_VISIBLE
#define VOXELOPS_STRUCT_SIZE(type) size_t struct_size = sizeof(type)
#else
#define VOXELOPS_API VOXELOPS_VISIBLE
#define VOXELOPS_STRUCT_SIZE(type) size_t struct_size
#endif

typedef int32_t voxelops_status;
enum {
  VOXELOPS_OK = 0,
  VOXELOPS_BAD_VALUE = 1,
  VOXELOPS_BAD_DTYPE = 2,
  VOXELOPS_BAD_INDEX = 3,
  VOXELOPS_DUPLICATE_COORDINATES = 4,
  VOXELOPS_OUT_OF_MEMORY = 5,
  VOXELOPS_UNSUPPORTED = 6,  // needs another build, or a later release
  VOXELOPS_FAILED = 7        // anything else, such as an error of CUDA
};

enum {
  VOXELOPS_NONE = 0,  // no tensor
  VOXELOPS_FLOAT32 = 1,
  VOXELOPS_INT32 = 2,
  VOXELOPS_INT16 = 3,
  VOXELOPS_INT8 = 4,
  VOXELOPS_FLOAT64 = 5,
  VOXELOPS_BOOL = 6,  // a byte that is 0 or 1
  VOXELOPS_UINT8 = 7,
  VOXELOPS_FLOAT16 = 8,
  VOXELOPS_INT64 = 9,
  VOXELOPS_UINT16 = 10,
  VOXELOPS_UINT32 = 11,
  VOXELOPS_UINT64 = 12,
  VOXELOPS_BFLOAT16 = 13
};

enum { VOXELOPS_CPU = 0, VOXELOPS_CUDA = 1 };
enum { VOXELOPS_MAX_RANK = 8, VOXELOPS_ALIGNMENT = 64 };

// What memory is asked for, unless for the result of that number, from 0.
enum { VOXELOPS_SCRATCH = -1, VOXELOPS_CACHED = -2 };

// Where ops run. Zeros mean one thread of the CPU, and the library's allocator.
typedef struct voxelops_context {
  VOXELOPS_STRUCT_SIZE(voxelops_context);
  int32_t device_type;   // VOXELOPS_CPU or VOXELOPS_CUDA
  int32_t device_index;  // on CUDA
  int64_t threads;       // on the CPU, at most 1,024; the results do not depend on it
  void* stream;          // on CUDA, a cudaStream_t
  // Memory on the device, at a multiple of VOXELOPS_ALIGNMENT, or null if there is none. Only the
  // thread that called the op calls this, and never for no bytes.
  void* (*allocate)(void* user, size_t bytes, int32_t purpose, void* stream);
  // Work that is already on the stream may still use the memory. May be null, for an arena.
  void (*release)(void* user, void* data, void* stream);
  void* user;
} voxelops_context;

// Keeps what ops derive from one tensor that does not change, such as the plan of a table.
typedef struct voxelops_cache voxelops_cache;

// Contiguous, row-major memory on the context's device. An op writes to an argument only where its
// comment says so.
typedef struct voxelops_tensor {
  void* data;  // may be null without elements
  int32_t dtype;
  int32_t rank;
  int64_t shape[VOXELOPS_MAX_RANK];
  voxelops_cache* cache;  // may be null
  uint64_t reserved[2];   // zeros
} voxelops_tensor;

// True unless 0. It is this wide so that no struct has padding for a later field to fall into.
typedef int64_t voxelops_flag;

typedef struct voxelops_optional_int {
  voxelops_flag given;
  int64_t value;
} voxelops_optional_int;

// Tensors of floats take `real`, and the others `whole`.
typedef struct voxelops_scalar {
  double real;
  int64_t whole;
} voxelops_scalar;

typedef struct voxelops_ints {
  int64_t size;
  int64_t values[VOXELOPS_MAX_RANK];
} voxelops_ints;

typedef struct voxelops_floats {
  int64_t size;
  double values[VOXELOPS_MAX_RANK];
} voxelops_floats;

// A list of any length, in the host's memory.
typedef struct voxelops_host_ints {
  int64_t size;
  const int64_t* values;
} voxelops_host_ints;

// The library's release, as "1.2.3".
VOXELOPS_API const char* voxelops_version(void);

// Whether this build has the kernels of a type of device. It does not look for a card.
VOXELOPS_API voxelops_flag voxelops_supports(int32_t device_type);

// Why this thread's latest call that returned a status failed, or "". It lasts until the next one.
VOXELOPS_API const char* voxelops_message(void);

// Gives one result back to the context's allocator, and zeroes it. Zeros are left alone.
VOXELOPS_API voxelops_status voxelops_release(const voxelops_context* context,
                                              voxelops_tensor* result);

// The same for every tensor in any op's struct of results.
VOXELOPS_API voxelops_status voxelops_release_results(const voxelops_context* context,
                                                      void* results);

VOXELOPS_API voxelops_status voxelops_cache_create(voxelops_cache** cache);

// No op may be using it, and the allocators and streams that filled it must still exist.
VOXELOPS_API void voxelops_cache_destroy(voxelops_cache* cache);
