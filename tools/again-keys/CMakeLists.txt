again_program(again-keys LINK tools-store
  SOURCES audit.c commands.c filter.c headers.c key_lines.c locate.c main.c moment.c
          request_note.c settle.c show.c)
