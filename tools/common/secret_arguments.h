/* Keeping passwords out of the process list, where every user of the machine can read them. */
#ifndef TOOLS_SECRET_ARGUMENTS_H
#define TOOLS_SECRET_ARGUMENTS_H

/* Overwrites each argument that may hold a password, and returns the arguments as they were. That
 * copy lasts as long as the process. Call it once, first thing in main. */
char **hide_secret_arguments(int argc, char **argv);

#endif
