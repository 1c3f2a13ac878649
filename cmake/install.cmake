# A wheel holds the same tree as `cmake --install` makes, with the Python module in place of the command.
include(CMakePackageConfigHelpers)

install(TARGETS anytile EXPORT anytile LIBRARY DESTINATION lib NAMELINK_SKIP INCLUDES DESTINATION include)
install(DIRECTORY include/anytile DESTINATION include)
install(EXPORT anytile FILE anytileConfig.cmake NAMESPACE anytile:: DESTINATION lib/cmake/anytile)
write_basic_package_version_file(anytileConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/anytileConfigVersion.cmake DESTINATION lib/cmake/anytile)

if(NOT ANYTILE_PYTHON)
  install(TARGETS anytile_command)
  install(TARGETS tileiras DESTINATION libexec/anytile)
  return()
endif()

set_source_files_properties(src/platform/cuda/nvrtc.cpp src/collective/nccl.cpp PROPERTIES COMPILE_DEFINITIONS ANYTILE_IN_WHEEL)
# A wheel carries its own fmt.
set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN/lib)
set_target_properties(anytile PROPERTIES INSTALL_RPATH $ORIGIN)
set_target_properties(tileiras PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
install(TARGETS _core DESTINATION .)
install(TARGETS tileiras DESTINATION libexec)
install(FILES ${core_stub} DESTINATION .)
get_target_property(fmt_type fmt::fmt TYPE)
if(fmt_type STREQUAL SHARED_LIBRARY)
  install(IMPORTED_RUNTIME_ARTIFACTS fmt::fmt LIBRARY DESTINATION lib)
endif()
