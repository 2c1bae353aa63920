add_library(tools-common STATIC common/flags.c common/say.c common/scratch.c
                                common/shared_budget.c common/shared_rate.c)
target_include_directories(tools-common PUBLIC common)
target_link_libraries(tools-common PUBLIC again-static)

set(again_sources dry_run.c environment.c help.c loop.c main.c messages.c options.c report.c
                  series.c
                  io/descriptors.c io/destination.c io/input.c io/inputs.c io/output.c io/spool.c
                  io/stream.c io/writing.c
                  process/attempt.c process/between.c process/child.c process/signals.c
                  rules/asked_wait.c rules/ending.c rules/matcher.c rules/pattern.c rules/rules.c
                  rules/shorthands.c rules/visible_text.c)
list(TRANSFORM again_sources PREPEND again/)
add_library(again-portable OBJECT ${again_sources})
target_include_directories(again-portable PUBLIC again)
target_link_libraries(again-portable PUBLIC tools-common)
set(again_posix again/io/pipes_posix.c again/process/descendants_posix.c)
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  set(again_platform again/io/pipes_linux.c again/process/descendants_linux.c)
else()
  set(again_platform ${again_posix})
endif()
again_program(again SOURCES ${again_platform} LINK again-portable)
if(AGAIN_TESTS)
  add_executable(again-posix ${again_posix})
  target_link_libraries(again-posix PRIVATE again-portable)
endif()
install(FILES again/completions/again.bash RENAME again
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES again/completions/_again DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)
install(FILES again/completions/again.fish
        DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)

set(sim_sources variants.c main.c options.c
                model/event_heap.c model/scenario.c model/server.c model/service.c model/simulate.c
                model/sizes.c model/tally.c
                render/chart.c render/mermaid.c render/progress.c render/svg.c render/table.c
                render/text.c)
list(TRANSFORM sim_sources PREPEND again-sim/)
again_program(again-sim SOURCES ${sim_sources} LINK m)
target_include_directories(again-sim-program PRIVATE again-sim)

if(TARGET again-keys-sqlite AND TARGET again-keys-postgres)
  add_library(tools-store STATIC common/json.c common/reply_record.c common/secret_arguments.c
                                 common/store.c)
  target_link_libraries(tools-store PUBLIC tools-common again-keys-sqlite-static
                        again-keys-postgres-static)
  again_program(again-keys LINK tools-store
    SOURCES again-keys/audit.c again-keys/commands.c again-keys/filter.c again-keys/headers.c
            again-keys/key_lines.c again-keys/locate.c again-keys/main.c again-keys/moment.c
            again-keys/request_note.c again-keys/settle.c again-keys/show.c)
endif()

if(TARGET tools-store AND CMAKE_SYSTEM_NAME STREQUAL Linux)
  add_subdirectory(again-proxy)
endif()
