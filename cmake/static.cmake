# Makes the program `again` one file that needs no other, for a container.
#
# It keeps the compiler's own C library, so its patterns mean what they do in the usual build.
# It never sets a locale, so it needs no locale files.

if(NOT AGAIN_TOOLS)
  message(FATAL_ERROR "AGAIN_STATIC_COMMAND needs AGAIN_TOOLS, which is off")
endif()
include(CheckLinkerFlag)
check_linker_flag(C -static AGAIN_LINKS_STATICALLY)
if(NOT AGAIN_LINKS_STATICALLY)
  unset(AGAIN_LINKS_STATICALLY CACHE)
  message(FATAL_ERROR "${CMAKE_C_COMPILER} cannot link statically. It needs a static C library, "
                      "which is in libc6-dev on Debian and in glibc-static on Fedora.")
endif()

target_sources(again-program PRIVATE ${PROJECT_SOURCE_DIR}/tools/again/static_build.c)
target_link_options(again-program PRIVATE -static -s
                    LINKER:--wrap=getpwuid,--wrap=scratch_file)
