/* Measures what a session's port adds to a small HTTP request. */
#pragma once

#include "cmd/runtier/bench/server.h"

int measure_port(const struct server *server, struct error *err);
