# What find_package(again) reads.

include(CMakePackageConfigHelpers)
write_basic_package_version_file(${PROJECT_BINARY_DIR}/again-config-version.cmake
                                 COMPATIBILITY AnyNewerVersion)
install(FILES cmake/again-config.cmake ${PROJECT_BINARY_DIR}/again-config-version.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/again)
