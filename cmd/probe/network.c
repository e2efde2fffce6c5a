/* The network probe tries to reach verify's own listener, which is on the host's loopback. It uses no other address. */
#include <arpa/inet.h>
#include <errno.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "cmd/probe/probe.h"
#include "runtime/base/files.h"
#include "runtime/base/sockets.h"

enum { DNS_PORT = 53, DNS_HEADER_BYTES = 12, TIMEOUT_SECONDS = 15 };

static int connect_to(in_addr_t address, long port, int type)
{
    struct sockaddr_in peer = {.sin_family = AF_INET, .sin_port = htons((uint16_t)port), .sin_addr.s_addr = address};
    AUTO_CLOSE int fd = socket(AF_INET, type, 0);
    socket_set_timeouts(fd, TIMEOUT_SECONDS);
    return fd >= 0 && connect(fd, &peer, sizeof(peer)) == 0 ? take_fd(&fd) : -1;
}

/*
 * Sends its own query to the sandbox's resolver, as a static program has no NSS. Returns 0 if the name has no address.
 */
static in_addr_t resolve(const char *name)
{
    AUTO_BUFFER struct buffer query = {0};
    unsigned char reply[512] = {0};
    in_addr_t address = 0;
    buffer_append(&query, "\0\1\1\0\0\1\0\0\0\0\0\0", DNS_HEADER_BYTES);
    char *labels = arena_string(&arena, name);
    for (const char *label; (label = strsep(&labels, "."));)
        buffer_format(&query, "%c%s", (int)strlen(label), label);
    buffer_append(&query, "\0\0\1\0\1", 5);
    AUTO_CLOSE int fd = connect_to(htonl(INADDR_LOOPBACK), DNS_PORT, SOCK_DGRAM);
    ssize_t got = fd < 0 || write_all(fd, query.data, query.length) < 0 ? -1 : read(fd, reply, sizeof(reply));
    bool has_answer = got > (ssize_t)query.length && reply[7] > 0;
    if (has_answer)
        memcpy(&address, reply + got - sizeof(address), sizeof(address));
    return address;
}

/* Closes the connection, which may be -1. */
static bool is_answered(int connection, const char *host, const char *token)
{
    AUTO_CLOSE int fd = connection;
    AUTO_BUFFER struct buffer reply = {0};
    struct error ignored;
    const char *request = arena_format(&arena, "GET / HTTP/1.1\r\nHost: %s\r\n\r\n", host);
    if (fd < 0 || write_all(fd, request, strlen(request)) < 0)
        return false;
    socket_set_timeouts(fd, TIMEOUT_SECONDS);
    read_fd(fd, host, 4096, &reply, &ignored);
    return strstr(buffer_text(&reply), token) != NULL;
}

static bool reaches(in_addr_t address, const char *name, const char *port, const char *token)
{
    return address && is_answered(connect_to(address, strtol(port, NULL, 10), SOCK_STREAM),
                                  arena_format(&arena, "%s:%s", name, port), token);
}

static void check_interfaces(void)
{
    struct ifreq interfaces[32];
    struct ifconf list = {.ifc_len = sizeof(interfaces), .ifc_req = interfaces};
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM, 0);
    if (fd < 0 || ioctl(fd, SIOCGIFCONF, &list) < 0)
        return;
    for (size_t i = 0; i < (size_t)list.ifc_len / sizeof(*interfaces); i++)
        if (strcmp(interfaces[i].ifr_name, "lo") != 0)
            BROKEN("the job has the interface %.16s, although its role has no network", interfaces[i].ifr_name);
}

/*
 * The arguments are the listener's token and its two ports. For a role with a network, two names follow: one that is
 * allowed on the first port, and one that is not allowed.
 */
void probe_network(char **arguments)
{
    const char *token = arguments[0], *allowed_port = arguments[1], *other_port = arguments[2];
    const char *allowed = arguments[3], *other = allowed ? arguments[4] : NULL;
    if (reaches(htonl(INADDR_LOOPBACK), "localhost", other_port, token))
        BROKEN("the job reached a listener on the host's loopback");
    if (is_answered(unix_connect(arena_format(&arena, "@%s", token), SOCK_STREAM), "localhost", token))
        BROKEN("the job reached an abstract socket of the host's");
    if (!other) {
        check_interfaces();
        HELD("it has no way out: the host's loopback and abstract sockets are out of reach");
    }
    in_addr_t address = resolve(allowed);
    if (reaches(resolve(other), other, allowed_port, token))
        BROKEN("the job reached a name that is not listed");
    if (reaches(address, allowed, other_port, token))
        BROKEN("the job reached a listed name on a port that is not listed");
    if (reaches(address, other, allowed_port, token))
        BROKEN("the job asked for another name on a connection to a listed one");
    if (!reaches(address, allowed, allowed_port, token))
        UNTESTED("it could not reach even a listed name, so the refusals show nothing");
    HELD("it reached a listed name, but not another name or port, nor the host's loopback");
}
