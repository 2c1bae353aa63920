# Finding outside libraries, and saying what is left out for want of one.
#
# A build of again itself lists what it leaves out. A parent project has no use for that list, so
# it hears of a part only if one of its targets links it.

find_package(PkgConfig QUIET)

# Says that a part is not built, which is an error if every part is required.
function(again_leave_out part missing)
  set(notice "Left out: ${part}, for want of ${missing}")
  if(AGAIN_REQUIRE_ALL)
    message(SEND_ERROR "${notice}")
  elseif(PROJECT_IS_TOP_LEVEL OR AGAIN_TOOLS)
    message(STATUS "${notice}")
  endif()
endfunction()

# Notes the cause for again_check_links(), if the text `part` names a library.
function(again_note_absence part cause)
  if(part MATCHES "lib(again[-a-z]*)")
    set_property(GLOBAL APPEND PROPERTY AGAIN_ABSENT ${CMAKE_MATCH_1})
    set_property(GLOBAL PROPERTY AGAIN_ABSENT_${CMAKE_MATCH_1} "${cause}")
  endif()
endfunction()

# Sets <prefix>_FOUND and makes the target PkgConfig::<prefix>, or says which part has to go.
# A parent sees neither. What it does see, and what is cached, has the prefix AGAIN_<prefix>.
# meson.build reads the first two arguments of the calls in src/CMakeLists.txt.
function(again_find prefix module package part)
  set(${prefix}_FOUND FALSE PARENT_SCOPE)
  if(AGAIN_LIBC_ONLY)
    again_note_absence("${part}" "AGAIN_LIBC_ONLY is on")
    return()
  endif()
  if(PKG_CONFIG_FOUND)
    pkg_check_modules(AGAIN_${prefix} QUIET IMPORTED_TARGET GLOBAL ${module})
  endif()
  if(NOT AGAIN_${prefix}_FOUND)
    set(missing "${module} (packages ${package} and pkg-config)")
    again_leave_out("${part}" "${missing}")
    again_note_absence("${part}" "it needs ${missing}")
    return()
  endif()

  set(${prefix}_FOUND TRUE PARENT_SCOPE)
  if(NOT TARGET PkgConfig::${prefix})
    add_library(PkgConfig::${prefix} INTERFACE IMPORTED)
    if(PROJECT_IS_TOP_LEVEL)
      set_target_properties(PkgConfig::${prefix} PROPERTIES IMPORTED_GLOBAL ON)
    endif()
    target_link_libraries(PkgConfig::${prefix} INTERFACE PkgConfig::AGAIN_${prefix})
  endif()
endfunction()

# Fails with the cause if a target in or below `folder` links a library that was left out.
# CMake itself would only say that there is no such target.
function(again_check_links folder)
  get_property(absent GLOBAL PROPERTY AGAIN_ABSENT)
  get_directory_property(targets DIRECTORY "${folder}" BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_property(own TARGET ${target} PROPERTY LINK_LIBRARIES)
    get_property(passed_on TARGET ${target} PROPERTY INTERFACE_LINK_LIBRARIES)
    foreach(library IN LISTS absent)
      # A library whose name extends another's, as again-keys-sqlite does, needs that other.
      set(links ${own} ${passed_on})
      list(FILTER links INCLUDE REGEX "^again::${library}(-|$)")
      if(links)
        list(GET links 0 link)
        get_property(cause GLOBAL PROPERTY AGAIN_ABSENT_${library})
        message(SEND_ERROR "${target} links ${link}, which was left out because ${cause}.")
      endif()
    endforeach()
  endforeach()
  get_directory_property(children DIRECTORY "${folder}" SUBDIRECTORIES)
  foreach(child IN LISTS children)
    again_check_links("${child}")
  endforeach()
endfunction()

if(NOT PROJECT_IS_TOP_LEVEL)
  cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL again_check_links "${CMAKE_SOURCE_DIR}")
endif()
