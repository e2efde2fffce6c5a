/* A server for one program, which started it: it has a socket of its own choosing, and stops when its stdin ends. */
#pragma once

#include "runtime/base/error.h"

const char *private_socket_name(void);
/* Watches stdin, and prints the socket's name. */
int private_begin(struct error *err);
