again_find(SERVING "libuv>=1.44;openssl>=3.0;yaml-0.1;jansson>=2.11;libnghttp2>=1.52"
           "libuv1-dev, libssl-dev, libyaml-dev, libjansson-dev, libnghttp2-dev" again-proxy)
include(${PROJECT_SOURCE_DIR}/cmake/llhttp.cmake)
if(NOT SERVING_FOUND OR NOT TARGET again::llhttp)
  return()
endif()

# All but app/main.c is a library, so that tests can link its parts.
file(GLOB sources CONFIGURE_DEPENDS */*.c)
list(FILTER sources EXCLUDE REGEX "/app/main\\.c$")
add_library(proxy-parts STATIC ${sources})
target_include_directories(proxy-parts PUBLIC .)
target_link_libraries(proxy-parts PUBLIC tools-store again::llhttp PkgConfig::SERVING m)
if(TARGET again-fleet)
  target_link_libraries(proxy-parts PUBLIC again-fleet-static)
  target_compile_definitions(proxy-parts PRIVATE HAS_FLEET)
endif()
if(AGAIN_SANITIZE MATCHES address)
  target_compile_definitions(proxy-parts PUBLIC CHECKS_ADDRESSES)
endif()
# The asserts state invariants on which a write's safety rests, so every kind of build keeps them.
target_compile_options(proxy-parts PUBLIC -UNDEBUG)
again_program(again-proxy SOURCES app/main.c LINK proxy-parts)

# A request passes through many small functions in many files, so optimising them together saves
# about 2% of its CPU. The tests wrap calls in the linker, which that would bypass.
if(NOT AGAIN_TESTS)
  set_target_properties(proxy-parts again-proxy-program PROPERTIES INTERPROCEDURAL_OPTIMIZATION ON)
endif()
target_compile_options(proxy-parts PUBLIC -fno-plt)

# The same program, with calls that fail on cue.
if(AGAIN_TESTS)
  add_executable(faulty_proxy app/main.c
                 ${PROJECT_SOURCE_DIR}/tests/support/faults/proxy_calls.c)
  set_target_properties(faulty_proxy PROPERTIES
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_link_libraries(faulty_proxy PRIVATE proxy-parts)
  foreach(name malloc calloc realloc strdup free accept4 socket connect getsockopt setsockopt recv
               __recv_chk send sendmsg shutdown uv_poll_init mkostemp64 pread64 write
               block_cache_open)
    target_link_options(faulty_proxy PRIVATE LINKER:--wrap=${name})
  endforeach()

  add_library(hanging_names MODULE ${PROJECT_SOURCE_DIR}/tests/support/faults/hanging_names.c)
  set_target_properties(hanging_names PROPERTIES
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_link_libraries(hanging_names PRIVATE ${CMAKE_DL_LIBS})
endif()

set(service ${CMAKE_CURRENT_BINARY_DIR}/again-proxy.service)
configure_file(systemd/write-service.cmake.in ${service}.cmake @ONLY)
install(SCRIPT ${service}.cmake)
install(FILES ${service} systemd/again-proxy.socket DESTINATION lib/systemd/system)
