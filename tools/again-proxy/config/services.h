/* What a file's `services` add to the settings: names and hosts, what keeps one service apart from
 * another, and each one's share of the limits. On failure `why`, of WHY_SIZE bytes, gets a message.
 */
#ifndef PROXY_SERVICES_H
#define PROXY_SERVICES_H

#include "config/file.h"

/* Adds a service that has the top level's settings, and its own name, hosts, key space and budget.
 * The caller lays its other settings over those. NULL on failure. */
settings *services_add(settings *top, const config_file *file, const config_file *given, char *why);
/* Once the newest service is finished: decides whether it is inbound, and checks it against the
 * earlier ones. */
bool services_finish_last(settings *top, const config_file *given, char *why);
/* After the last service. What the top level says of its upstream does not reach a service that has
 * its own. This names such settings on stderr, or refuses them if they reach no service at all. */
bool services_check_inheritance(const settings *top, const config_file *file, char *why);
/* At a reload. Clients may go on sending a removed service's credentials under its host, so that
 * host is kept from the service that takes every other on the same listener. */
bool services_remember_removed_hosts(settings *top, const settings *running, char *why);
/* Gives each service its share of max-connections and max-memory. */
bool services_divide_limits(settings *top, const config_file *file, char *why);

/* Whether the service names the host in this Host header. The port does not count. */
bool service_names_host(const settings *self, const char *header);
/* Whether it takes a host that no service on its listener names. The header may be NULL. */
bool service_takes_unnamed_host(const settings *self, const char *header);

#endif
