# Defines again::again, and each further library whose own dependencies pkg-config can find.
# Every target has a twin that ends in -static.

include(${CMAKE_CURRENT_LIST_DIR}/again-targets.cmake)

find_package(PkgConfig QUIET)
macro(again_import_part name prefix module)
  if(PKG_CONFIG_FOUND AND EXISTS ${CMAKE_CURRENT_LIST_DIR}/again-${name}-targets.cmake)
    pkg_check_modules(AGAIN_${prefix} QUIET IMPORTED_TARGET ${module})
    if(AGAIN_${prefix}_FOUND)
      include(${CMAKE_CURRENT_LIST_DIR}/again-${name}-targets.cmake)
      set(again_${name}_FOUND TRUE)
    endif()
  endif()
endmacro()

again_import_part(curl LIBCURL libcurl)
again_import_part(fleet HIREDIS hiredis)
again_import_part(keys LIBCRYPTO libcrypto)
if(again_keys_FOUND)
  again_import_part(keys-sqlite SQLITE sqlite3)
  again_import_part(keys-postgres LIBPQ libpq)
endif()

foreach(component ${again_FIND_COMPONENTS})
  if(again_FIND_REQUIRED_${component} AND NOT again_${component}_FOUND)
    set(again_FOUND FALSE)
    set(again_NOT_FOUND_MESSAGE "libagain-${component}, or a library that it needs, is missing")
  endif()
endforeach()
