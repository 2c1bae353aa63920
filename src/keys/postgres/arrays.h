/* Sending neighbouring statements as one, whose parameters are arrays. */
#ifndef AGAIN_KEYS_POSTGRES_ARRAYS_H
#define AGAIN_KEYS_POSTGRES_ARRAYS_H

#include "store.h"

/* How many of the statements, from the first on, are best sent as one. At least 1. */
size_t again_postgres_array_length(const again_statement *statements, size_t count);
/* Queues ARRAY_PREPARATIONS commands. */
enum { ARRAY_PREPARATIONS = 2 };
bool again_postgres_prepare_arrays(postgres_store *store);
/* Queues one command, which must come before a transaction's first arrays. */
bool again_postgres_send_array_settings(postgres_store *store);
bool again_postgres_send_arrays(postgres_store *store, const again_statement *statements,
                                size_t count);
void again_postgres_hand_out_array_rows(const again_statement *statements, size_t count,
                                        const PGresult *result);

#endif
