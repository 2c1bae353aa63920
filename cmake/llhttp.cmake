# Makes the target again::llhttp, from the system's library or else from the C sources that Debian 12
# ships in node-llhttp.

if(AGAIN_LIBC_ONLY)
  return()
endif()
if(PKG_CONFIG_FOUND)
  pkg_check_modules(AGAIN_LLHTTP QUIET IMPORTED_TARGET GLOBAL libllhttp>=8.1)
endif()
if(AGAIN_LLHTTP_FOUND)
  add_library(again::llhttp ALIAS PkgConfig::AGAIN_LLHTTP)
  return()
endif()

set(AGAIN_LLHTTP_SOURCES /usr/share/llhttp CACHE PATH "The folder with llhttp.c, api.c and http.c")
set(AGAIN_LLHTTP_HEADERS /usr/share/include/llhttp CACHE PATH "The folder with llhttp.h")
if(NOT EXISTS ${AGAIN_LLHTTP_SOURCES}/llhttp.c)
  again_find(LLHTTP "libllhttp>=8.1" "libllhttp-dev or node-llhttp" again-proxy)
  return()
endif()
add_library(llhttp-sources STATIC ${AGAIN_LLHTTP_SOURCES}/llhttp.c ${AGAIN_LLHTTP_SOURCES}/api.c
                                  ${AGAIN_LLHTTP_SOURCES}/http.c)
target_include_directories(llhttp-sources SYSTEM PUBLIC ${AGAIN_LLHTTP_HEADERS})
target_compile_options(llhttp-sources PRIVATE -w)
# Without this, llhttp 8 takes any two bytes for the line end after a chunk. Later ones never do.
target_compile_definitions(llhttp-sources PUBLIC LLHTTP_STRICT_MODE=1)
add_library(again::llhttp ALIAS llhttp-sources)
