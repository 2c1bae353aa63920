# How each kind of part is built and installed.

# Has the shared library export only what the public headers declare.
function(again_export_by_headers name headers)
  list(TRANSFORM headers REPLACE ".+" "#include <again/\\0>")
  list(JOIN headers "\n" includes)
  set(header ${CMAKE_CURRENT_BINARY_DIR}/${name}-exports.h)
  configure_file(${PROJECT_SOURCE_DIR}/cmake/exports.h.in ${header} @ONLY)
  target_compile_options(${name}-objects PRIVATE -fvisibility=hidden "SHELL:-include \"${header}\"")
  # A library's calls to its own functions are direct, as they always are on macOS.
  # Its calls to libc skip a jump too.
  if(NOT APPLE)
    target_compile_options(${name}-objects PRIVATE -fno-semantic-interposition -fno-plt)
    target_link_options(${name} PRIVATE LINKER:-Bsymbolic)
  endif()
endfunction()

# Makes again::<name> (shared) and again::<name>-static, with a pkg-config file.
#   HEADERS   the public headers that declare its functions, which are the ones it exports
#   PARTS     other libraries of this project that its users need
#   LINK      outside libraries
#   REQUIRES  pkg-config modules that its users need; REQUIRES_PRIVATE, only to link statically
# meson.build reads these calls too, so their arguments are plain words, without variables.
function(again_library name)
  cmake_parse_arguments(ARG "" "DESCRIPTION"
                        "SOURCES;HEADERS;PARTS;LINK;REQUIRES;REQUIRES_PRIVATE" ${ARGN})
  # The libraries' users see these targets, so they go by names that no other project has.
  list(TRANSFORM ARG_LINK REPLACE "^PkgConfig::" PkgConfig::AGAIN_)

  add_library(${name}-objects OBJECT ${ARG_SOURCES})
  set_target_properties(${name}-objects PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_include_directories(${name}-objects PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(${name}-objects PRIVATE ${ARG_LINK})

  add_library(${name} SHARED $<TARGET_OBJECTS:${name}-objects>)
  # Raise the soname with each release for which programs must be rebuilt.
  set_target_properties(${name} PROPERTIES SOVERSION 1
                        INSTALL_RPATH $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)
  again_export_by_headers(${name} "${ARG_HEADERS}")
  target_link_libraries(${name} PUBLIC ${ARG_PARTS} ${ARG_LINK})

  add_library(${name}-static STATIC $<TARGET_OBJECTS:${name}-objects>)
  list(TRANSFORM ARG_PARTS APPEND -static OUTPUT_VARIABLE static_parts)
  target_link_libraries(${name}-static PUBLIC ${static_parts} ${ARG_LINK})

  foreach(target ${name} ${name}-static)
    add_library(again::${target} ALIAS ${target})
    set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name}
                          LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
                          ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
    target_include_directories(${target} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                               $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
    if(PROJECT_IS_TOP_LEVEL)
      set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL OFF)
    endif()
  endforeach()

  if(NOT AGAIN_INSTALL)
    return()
  endif()
  install(TARGETS ${name} ${name}-static EXPORT ${name})
  install(EXPORT ${name} NAMESPACE again:: FILE ${name}-targets.cmake
          DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/again)
  list(TRANSFORM ARG_HEADERS PREPEND ${PROJECT_SOURCE_DIR}/include/again/)
  install(FILES ${ARG_HEADERS} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/again)

  # The prefix is only final at install time, so the pkg-config file is written then.
  set(pc ${PROJECT_BINARY_DIR}/${name}.pc)
  string(JOIN ", " requires ${ARG_PARTS} ${ARG_REQUIRES})
  string(JOIN ", " requires_private ${ARG_REQUIRES_PRIVATE})
  configure_file(${PROJECT_SOURCE_DIR}/cmake/write-pc.cmake.in ${pc}.cmake @ONLY)
  install(SCRIPT ${pc}.cmake)
  install(FILES ${pc} DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

# Programs link the libraries statically, so they start fast and run from anywhere.
function(again_program name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LINK" ${ARGN})
  add_executable(${name}-program ${ARG_SOURCES})
  set_target_properties(${name}-program PROPERTIES OUTPUT_NAME ${name} EXCLUDE_FROM_ALL OFF
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  target_link_libraries(${name}-program PRIVATE tools-common ${ARG_LINK})
  # Binding at load time protects the GOT, and spares a forked child the page faults of binding.
  if(NOT APPLE)
    target_link_options(${name}-program PRIVATE LINKER:-z,now)
  endif()
  install(TARGETS ${name}-program)
  install(FILES ${PROJECT_SOURCE_DIR}/man/${name}.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endfunction()
