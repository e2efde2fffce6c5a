/* How long a tree of many small files takes to go into a session, beside `tar -x` in the same sandbox. */
#pragma once

#include "cmd/runtier/bench/server.h"

int measure_tree(const struct server *server, struct error *err);
