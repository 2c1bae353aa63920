again_program(again-keys LINK tools-store tools-process
  SOURCES audit.c commands.c filter.c headers.c key_lines.c locate.c main.c moment.c
          request_note.c settle.c show.c
          run/capture.c run/lease.c run/output_record.c run/run.c run/run_key.c
          ${platform_descendants})
target_include_directories(again-keys-program PRIVATE .)
