/* The steps by which a TCP listener leaves a port that it shares.
 *
 * Linux gives each connection to one listener when its SYN arrives, and resets it if that listener
 * closes before accepting it. So a listener first has to stop getting SYNs, and then wait for the
 * handshakes that have begun. A step that fails is skipped, as the listener must close anyway. */
#ifndef PROXY_REUSE_PORT_H
#define PROXY_REUSE_PORT_H

/* Sends all new connections to the port's second listener, which in a restart is the successor.
 * If there is no second one, nothing changes. */
void reuse_port_steer_away(int fd);
/* Drops the SYNs that still come to this listener. Their clients send them again after a second. */
void reuse_port_drop_syns(int fd);
/* Call it before closing, because the steering belongs to the port and would outlast the
 * listener. */
void reuse_port_stop_steering(int fd);

#endif
