/* Measures what it costs that a session's files are on disk: copies, resuming, and work on small files. */
#pragma once

#include "cmd/runtier/bench/server.h"

int measure_volume(const struct server *server, struct error *err);
