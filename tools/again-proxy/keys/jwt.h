/* Reads a claim of a bearer JWT (RFC 7519). Nothing is verified, so anyone can forge the result. */
#ifndef PROXY_JWT_H
#define PROXY_JWT_H

#include "net/buffer.h"

enum { LARGEST_JWT = 16 << 10 };

/* Adds the token's issuer, which may be empty, and the claim's value to *out, each with a NUL. An
 * integer is added in decimal. False unless the value of the Authorization header is such a token
 * and the claim is an integer or a string that is not empty. If memory runs out, *out says so. */
bool jwt_read_claim(const char *authorization, const char *name, buffer *out);

#endif
