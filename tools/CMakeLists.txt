add_library(tools-common STATIC common/flags.c common/json.c common/say.c common/scratch.c
                                common/shared_budget.c common/shared_rate.c)
target_include_directories(tools-common PUBLIC common)
target_link_libraries(tools-common PUBLIC again-static)

# A program that links this also compiles one of the two descendants files.
add_library(tools-process STATIC common/process/child.c common/process/descriptors.c
            common/process/ending.c common/process/signals.c common/process/writing.c)
target_link_libraries(tools-process PUBLIC tools-common)
set(posix_descendants ${CMAKE_CURRENT_SOURCE_DIR}/common/process/descendants_posix.c)
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  set(platform_descendants ${CMAKE_CURRENT_SOURCE_DIR}/common/process/descendants_linux.c)
else()
  set(platform_descendants ${posix_descendants})
endif()

add_subdirectory(again)
add_subdirectory(again-sim)

if(TARGET again-keys-sqlite AND TARGET again-keys-postgres)
  add_library(tools-store STATIC common/reply_record.c common/secret_arguments.c common/store.c)
  target_link_libraries(tools-store PUBLIC tools-common again-keys-sqlite-static
                        again-keys-postgres-static)
  add_subdirectory(again-keys)
endif()

if(TARGET tools-store AND CMAKE_SYSTEM_NAME STREQUAL Linux)
  add_subdirectory(again-proxy)
endif()
