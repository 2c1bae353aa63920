# How each kind of part is built and installed.

find_package(PkgConfig QUIET)

# Says that a part is not built, which is an error if every part is required.
function(again_leave_out part missing)
  set(notice "Left out: ${part}, for want of ${missing}")
  if(AGAIN_REQUIRE_ALL)
    message(SEND_ERROR "${notice}")
  else()
    message(STATUS "${notice}")
  endif()
endfunction()

# Sets <prefix>_FOUND and makes the target PkgConfig::<prefix>, or says which part has to go.
macro(again_find prefix module package part)
  if(AGAIN_LIBC_ONLY)
    set(${prefix}_FOUND FALSE)
  elseif(PKG_CONFIG_FOUND)
    pkg_check_modules(${prefix} QUIET IMPORTED_TARGET GLOBAL ${module})
  endif()
  if(NOT ${prefix}_FOUND AND NOT AGAIN_LIBC_ONLY)
    again_leave_out("${part}" "${module} (packages ${package} and pkg-config)")
  endif()
endmacro()

# Has the shared library export only what the public headers declare.
function(again_export_by_headers name headers)
  list(TRANSFORM headers REPLACE ".+" "#include <again/\\0>")
  list(JOIN headers "\n" includes)
  set(header ${CMAKE_CURRENT_BINARY_DIR}/${name}-exports.h)
  configure_file(${PROJECT_SOURCE_DIR}/cmake/exports.h.in ${header} @ONLY)
  target_compile_options(${name}-objects PRIVATE -fvisibility=hidden -include ${header})
  # A library's calls to its own functions are direct, as they always are on macOS.
  if(NOT APPLE)
    target_compile_options(${name}-objects PRIVATE -fno-semantic-interposition)
    target_link_options(${name} PRIVATE LINKER:-Bsymbolic)
  endif()
endfunction()

# Makes again::<name> (shared) and again::<name>-static, with a pkg-config file.
#   HEADERS   the public headers that declare its functions, which are the ones it exports
#   PARTS     other libraries of this project that its users need
#   LINK      outside libraries
#   REQUIRES  pkg-config modules that its users need; REQUIRES_PRIVATE, only to link statically
function(again_library name)
  cmake_parse_arguments(ARG "" "DESCRIPTION"
                        "SOURCES;HEADERS;PARTS;LINK;REQUIRES;REQUIRES_PRIVATE" ${ARGN})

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
  endforeach()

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
  set_target_properties(${name}-program PROPERTIES OUTPUT_NAME ${name}
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  target_link_libraries(${name}-program PRIVATE tools-common ${ARG_LINK})
  # Binding at load time protects the GOT, and spares a forked child the page faults of binding.
  if(NOT APPLE)
    target_link_options(${name}-program PRIVATE LINKER:-z,now)
  endif()
  install(TARGETS ${name}-program)
  install(FILES ${PROJECT_SOURCE_DIR}/man/${name}.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endfunction()
