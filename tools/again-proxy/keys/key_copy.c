#include "keys/key_copy.h"

#include <stdlib.h>
#include <string.h>

typedef struct block {
    again_key key;
    again_key_details details;
    char bytes[];
} block;

static const void *append(char **end, const void *data, size_t size)
{
    char *start = *end;
    *end += size;
    return size ? memcpy(start, data, size) : NULL;
}

static again_bytes append_bytes(char **end, again_bytes bytes)
{
    return (again_bytes){append(end, bytes.data, bytes.size), bytes.size};
}

again_key *key_copy(const again_key *key, uint64_t token)
{
    const again_key_details *details = key->details;
    size_t scope_size = strlen(key->scope) + 1, key_size = strlen(key->key) + 1;
    size_t former_size = strlen(details->former_scope) + 1;
    block *copy = malloc(sizeof *copy + scope_size + key_size + former_size + key->request.size +
                         details->credentials.size + details->other_request.size +
                         details->caller.size + details->former_credentials.size);
    if (!copy)
        return NULL;
    char *end = copy->bytes;
    copy->key = (again_key){.details = &copy->details};
    copy->key.scope = append(&end, key->scope, scope_size);
    copy->key.key = append(&end, key->key, key_size);
    copy->key.request = append_bytes(&end, key->request);
    copy->details = (again_key_details){.token = token};
    copy->details.caller = append_bytes(&end, details->caller);
    copy->details.former_scope = append(&end, details->former_scope, former_size);
    copy->details.former_credentials = append_bytes(&end, details->former_credentials);
    copy->details.credentials = append_bytes(&end, details->credentials);
    copy->details.other_request = append_bytes(&end, details->other_request);
    return &copy->key;
}
