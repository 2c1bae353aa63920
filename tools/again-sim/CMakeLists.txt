again_program(again-sim LINK m
  SOURCES main.c options.c variants.c
          model/event_heap.c model/ranking.c model/scenario.c model/server.c model/service.c
          model/simulate.c model/sizes.c model/tally.c
          render/chart.c render/mermaid.c render/progress.c render/svg.c render/table.c
          render/text.c render/verdict.c)
target_include_directories(again-sim-program PRIVATE .)
