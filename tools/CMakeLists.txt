add_library(tools-common STATIC common/flags.c common/say.c common/shared_budget.c)
target_include_directories(tools-common PUBLIC common)
target_link_libraries(tools-common PUBLIC again-static)

again_program(again SOURCES again/dry_run.c again/main.c again/options.c)
again_program(again-sim LINK m
  SOURCES again-sim/agenda.c again-sim/chart.c again-sim/main.c again-sim/mermaid.c
          again-sim/options.c again-sim/progress.c again-sim/scenario.c again-sim/server.c
          again-sim/simulate.c again-sim/svg.c again-sim/table.c again-sim/tally.c again-sim/text.c)
