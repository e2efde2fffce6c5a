/* A private `runtier serve`, with a pool for each class. */
#pragma once

#include "cmd/runtier/bench/bench.h"

struct server {
    struct bench *bench;
    const char *socket_path, *log_path;
    pid_t child;
};

/* Returns once the server answers. Call server_stop whether or not this fails. */
int server_start(struct server *server, struct bench *bench, struct error *err);
void server_stop(struct server *server);
/* Waits until every pool is full and no sandbox is ending. */
int server_await_idle(const struct server *server, struct error *err);
/* `elapsed` covers only the round trip, not the parsing. */
int server_post(const struct server *server, struct arena *arena, const char *path, const char *body,
                const struct node **answer, int64_t *elapsed, struct error *err);
