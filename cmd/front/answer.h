/* Turning the pieces of a reply into an HTTP response. */
#pragma once

#include "cmd/front/links.h"
#include "server/protocol/reply.h"

struct answer {
    struct link *link;
    int socket, file;
    struct piece first;
    bool ended;
    struct buffer pending;
    size_t taken;
    off_t file_offset;
    struct buffer allowed_methods;
};

/* True once `first` is set. Otherwise the link has been set aside. If no reply can come, it makes up an error. */
bool answer_await(struct answer *answer);
/* Forgets an HTTP_CONTINUE, to wait for another first piece. */
void answer_reset(struct answer *answer);
/* Sets a whole answer that the front gives by itself. */
void answer_locally(struct answer *answer, const struct error *err);
void answer_with_openapi(struct answer *answer);

enum MHD_Result answer_send(struct answer *answer);
void answer_free(struct answer *answer);
