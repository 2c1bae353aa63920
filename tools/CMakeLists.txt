add_library(tools-common STATIC common/flags.c common/say.c)
target_include_directories(tools-common PUBLIC common)
target_link_libraries(tools-common PUBLIC again-static)

again_program(again SOURCES again/dry_run.c again/main.c again/options.c)
