add_library(again-portable OBJECT
  dry_run.c environment.c help.c loop.c main.c messages.c options.c report.c series.c
  io/destination.c io/input.c io/inputs.c io/output.c io/spool.c io/stream.c
  process/attempt.c process/between.c
  rules/asked_wait.c rules/matcher.c rules/pattern.c rules/rules.c rules/shorthands.c
  rules/visible_text.c)
target_include_directories(again-portable PUBLIC .)
target_link_libraries(again-portable PUBLIC tools-process)

set(posix_sources io/pipes_posix.c ${posix_descendants})
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  set(platform_sources io/pipes_linux.c ${platform_descendants})
else()
  set(platform_sources ${posix_sources})
endif()
again_program(again SOURCES ${platform_sources} LINK again-portable)
if(AGAIN_TESTS)
  add_executable(again-posix ${posix_sources})
  target_link_libraries(again-posix PRIVATE again-portable)
  set_target_properties(again-posix PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tools)
endif()

install(FILES completions/again.bash RENAME again
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES completions/_again DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)
install(FILES completions/again.fish DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)
