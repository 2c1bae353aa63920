/* Room on the disk that vanishes with the process. */
#ifndef TOOLS_SCRATCH_H
#define TOOLS_SCRATCH_H

const char *scratch_directory(void);
/* A file without a name, or -1 and errno. */
int scratch_file(void);

#endif
