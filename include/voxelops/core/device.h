// For code that serves both devices. It opens `namespace vx::VX_DEVICE`, where the loops, scans and
// sorts of the device being compiled for have the same names.
#pragma once

#ifdef VX_CUDA
#include <voxelops/cuda/groups.h>
#define VX_DEVICE cuda
#else
#include <voxelops/cpu/groups.h>
#include <voxelops/cpu/primitives.h>
#define VX_DEVICE cpu
#endif
