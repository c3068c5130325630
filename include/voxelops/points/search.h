// The device's `plant`, `search`, `compare_all` and `list_wanted`.
#pragma once

#ifdef VX_CUDA
#include <voxelops/points/cuda_search.h>
#else
#include <voxelops/points/cpu_search.h>
#endif
