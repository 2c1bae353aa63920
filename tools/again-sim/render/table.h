/* The columns of figures, for every format. */
#ifndef SIM_TABLE_H
#define SIM_TABLE_H

#include "model/study.h"
#include "say.h"

typedef struct column {
    const char *key;     /* for programs */
    const char *heading; /* for people */
    int decimals;
    double (*figure)(const tally *sums); /* or NULL, for the attempts per call of `layer` */
    int64_t layer;
} column;

#define LAYERS_NOTE "Under each layer are the attempts that it sent for each of the clients' calls."

/* Ends with a NULL key. */
const column *columns_for(const study *work);
/* Whether the column means anything in this study. CSV prints every column regardless. */
bool column_matters(const column *one, const study *work);
short_text cell_text(const column *one, const variant *row);

#endif
