/* Turning the pieces of a reply into an HTTP response. */
#pragma once

#include "cmd/front/connections.h"
#include "server/protocol/reply.h"

struct response {
    struct connection *connection;
    int socket, file;
    struct piece first;
    bool ended;
    struct buffer pending;
    size_t taken;
    off_t file_offset;
    struct buffer allowed_methods;
};

/* True once `first` is set. Otherwise the link has been set aside. If no reply can come, it makes up an error. */
bool response_await(struct response *response);
/* Forgets an HTTP_CONTINUE, to wait for another first piece. */
void response_reset(struct response *response);
/* Sets a whole answer that the front gives by itself. */
void response_locally(struct response *response, const struct error *err);
void response_with_openapi(struct response *response);

enum MHD_Result response_send(struct response *response);
void response_free(struct response *response);
