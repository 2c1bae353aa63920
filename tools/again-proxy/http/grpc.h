/* gRPC's statuses in a reply, and the proxy's own errors in gRPC's terms. */
#ifndef PROXY_GRPC_H
#define PROXY_GRPC_H

#include "http/message.h"

#include <again/core.h>

enum {
    NO_GRPC_STATUS = -1,
    GRPC_OK,
    GRPC_CANCELLED,
    GRPC_UNKNOWN,
    GRPC_INVALID_ARGUMENT,
    GRPC_DEADLINE_EXCEEDED,
    GRPC_NOT_FOUND,
    GRPC_ALREADY_EXISTS,
    GRPC_PERMISSION_DENIED,
    GRPC_RESOURCE_EXHAUSTED,
    GRPC_FAILED_PRECONDITION,
    GRPC_ABORTED,
    GRPC_OUT_OF_RANGE,
    GRPC_UNIMPLEMENTED,
    GRPC_INTERNAL,
    GRPC_UNAVAILABLE,
    GRPC_DATA_LOSS,
    GRPC_UNAUTHENTICATED,
    GRPC_STATUSES
};

/* From its trailers, or from its head if that is all of it. NO_GRPC_STATUS if neither has one. */
int grpc_status_of(const reply *answer);
/* For a reply that has a status. */
again_outcome grpc_outcome_of(const reply *answer);
/* Whether it has a pushback of 0 or more, by which the server asks for a retry. */
bool grpc_invites_retry(const reply *answer);

/* For a call that is to outlast its caller's deadline, which a gRPC server would enforce. */
void grpc_drop_timeout(request *asked);

/* Makes a whole reply fit for a gRPC client. Such a client reads neither a plain HTTP error nor the
 * headers that advise on a retry, so those become a status and a pushback. `deadline` is 0 if the
 * call has none. */
void grpc_translate(reply *answer, again_ns deadline);
/* The status for a call that the upstream has just broken off, and the trailers that tell it. The
 * caller clears them. */
int grpc_status_of_cut(again_ns deadline);
fields grpc_trailers_for_cut(int status);

#endif
