#include "net/reuse_port.h"

#include "say.h"

#include <linux/filter.h>
#include <netinet/tcp.h>
#include <stddef.h>
#include <sys/socket.h>

static void attach(int fd, int option, struct sock_filter *code, unsigned short length)
{
    struct sock_fprog program = {.len = length, .filter = code};
    setsockopt(fd, SOL_SOCKET, option, &program, sizeof program);
}

/* The program returns an index into the port's listeners, in the order that they joined. */
void reuse_port_steer_away(int fd)
{
    struct sock_filter code[] = {BPF_STMT(BPF_RET | BPF_K, 1)};
    attach(fd, SO_ATTACH_REUSEPORT_CBPF, code, COUNT_OF(code));
}

/* The program sees a segment from its TCP header on, and returns how many bytes to keep. */
void reuse_port_drop_syns(int fd)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_B | BPF_ABS, offsetof(struct tcphdr, th_flags)),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, TH_SYN, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, 0),
        BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
    };
    attach(fd, SO_ATTACH_FILTER, code, COUNT_OF(code));
}

void reuse_port_stop_steering(int fd)
{
    const int unused = 0;
    setsockopt(fd, SOL_SOCKET, SO_DETACH_REUSEPORT_BPF, &unused, sizeof unused);
}
