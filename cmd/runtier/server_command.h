/* What the commands that make one call to a server have in common. */
#pragma once

#include "cmd/runtier/options.h"
#include "server/client/client.h"

/* Fails if no server is configured. */
int command_request(const struct invocation *invocation, const char *method, const char *path,
                    struct client_request *request, struct error *err);
/* Returns PARENT/NAME, with the name escaped, and then the suffix. */
const char *command_path(struct invocation *invocation, const char *parent, const char *name, const char *suffix);
/* The answer lives in the invocation's arena. */
int command_ask(struct invocation *invocation, const struct client_request *request, const struct node **answer,
                struct error *err);
/* Returns the exit code 0. */
int command_print_json(const struct node *answer);
/* For a table's cell. */
const char *text_of_labels(struct arena *arena, const struct node *labels);

struct server_command {
    const char *method, *path;
    const struct buffer *body;                /* may be NULL, as may the next */
    void (*print)(const struct node *answer); /* used without --json */
};

/* Makes the call, prints its answer or its failure, and returns the exit code. */
int command_call(struct invocation *invocation, const struct server_command *command);
