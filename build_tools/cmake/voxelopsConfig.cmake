# Defines voxelops::voxelops. Paths follow from this file's, so the prefix may move.
if(NOT TARGET voxelops::voxelops)
  get_filename_component(_voxelops_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(voxelops::voxelops SHARED IMPORTED)
  set_target_properties(voxelops::voxelops PROPERTIES
    IMPORTED_LOCATION "${_voxelops_prefix}/@LIBRARY@"
    IMPORTED_IMPLIB "${_voxelops_prefix}/@LINK@"
    IMPORTED_SONAME "@SONAME@"
    INTERFACE_INCLUDE_DIRECTORIES "${_voxelops_prefix}/include")
  unset(_voxelops_prefix)
endif()
set(voxelops_HAS_CUDA @HAS_CUDA@)
