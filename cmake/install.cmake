# A wheel holds the same tree as `cmake --install` makes, with the Python module in place of the command.
include(CMakePackageConfigHelpers)

install(TARGETS anytile EXPORT anytile LIBRARY DESTINATION lib NAMELINK_SKIP INCLUDES DESTINATION include)
install(DIRECTORY include/anytile DESTINATION include)
install(EXPORT anytile FILE anytileConfig.cmake NAMESPACE anytile:: DESTINATION lib/cmake/anytile)
write_basic_package_version_file(anytileConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/anytileConfigVersion.cmake DESTINATION lib/cmake/anytile)

if(NOT ANYTILE_PYTHON)
  install(TARGETS anytile_command)
  return()
endif()

# The run paths find NVRTC in NVIDIA's wheels, and fmt in this one.
set(nvrtc_folders nvidia/cu13/lib nvidia/cuda_nvrtc/lib)
list(TRANSFORM nvrtc_folders PREPEND "$ORIGIN/../" OUTPUT_VARIABLE from_module)
list(TRANSFORM nvrtc_folders PREPEND "$ORIGIN/../../" OUTPUT_VARIABLE from_library)
set_target_properties(_core PROPERTIES INSTALL_RPATH "$ORIGIN/lib;${from_module}")
set_target_properties(anytile PROPERTIES INSTALL_RPATH "$ORIGIN;${from_library}")
install(TARGETS _core DESTINATION .)
get_target_property(fmt_type fmt::fmt TYPE)
if(fmt_type STREQUAL SHARED_LIBRARY)
  install(IMPORTED_RUNTIME_ARTIFACTS fmt::fmt LIBRARY DESTINATION lib)
endif()
