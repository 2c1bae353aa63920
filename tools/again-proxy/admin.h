/* /healthz and /metrics, on a thread of their own. */
#ifndef PROXY_ADMIN_H
#define PROXY_ADMIN_H

void admin_start(int listening_socket);
void admin_report_draining(void);
void admin_stop(void);

#endif
