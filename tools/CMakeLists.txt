add_library(tools-common STATIC common/flags.c common/say.c common/scratch.c
                                common/shared_budget.c common/shared_rate.c)
target_include_directories(tools-common PUBLIC common)
target_link_libraries(tools-common PUBLIC again-static)

add_subdirectory(again)
add_subdirectory(again-sim)

if(TARGET again-keys-sqlite AND TARGET again-keys-postgres)
  add_library(tools-store STATIC common/json.c common/reply_record.c common/secret_arguments.c
                                 common/store.c)
  target_link_libraries(tools-store PUBLIC tools-common again-keys-sqlite-static
                        again-keys-postgres-static)
  add_subdirectory(again-keys)
endif()

if(TARGET tools-store AND CMAKE_SYSTEM_NAME STREQUAL Linux)
  add_subdirectory(again-proxy)
endif()
