# Defines cutask::cutask, which is the shared library, and cutask::cutask_static.
if(NOT TARGET cutask::cutask)
  get_filename_component(_cutask_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

  add_library(cutask::cutask SHARED IMPORTED)
  set_target_properties(cutask::cutask PROPERTIES
    IMPORTED_LOCATION "${_cutask_prefix}/lib/libcutask.so.@VERSION@"
    IMPORTED_SONAME libcutask.so.0
    INTERFACE_INCLUDE_DIRECTORIES "${_cutask_prefix}/include")

  add_library(cutask::cutask_static STATIC IMPORTED)
  set_target_properties(cutask::cutask_static PROPERTIES
    IMPORTED_LOCATION "${_cutask_prefix}/lib/libcutask.a"
    INTERFACE_INCLUDE_DIRECTORIES "${_cutask_prefix}/include"
    INTERFACE_LINK_LIBRARIES "pthread;dl;m")

  unset(_cutask_prefix)
endif()
