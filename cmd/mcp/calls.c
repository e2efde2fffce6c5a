#include "cmd/mcp/calls.h"

#include <stdlib.h>

#include "cmd/mcp/tools.h"
#include "cmd/mcp/words.h"

enum { WAITING_MAX = 256, WAITING_BYTES_MAX = 4 * TOOL_MESSAGE_MAX };

struct call {
    struct call *next;
    struct arena arena;
    struct node id;
    struct rpc_request request; /* its id is NULL once the call has been cancelled */
    struct batch *batch;
    struct tool_use use;
};

static void call_free(struct calls *calls, struct call *call)
{
    batch_release(call->batch, &calls->out);
    arena_free(&call->arena);
    buffer_free(&call->use.payload);
    free(call);
}

static void reply(struct calls *calls, const struct call *call, const struct buffer *text,
                  const struct gallery *gallery, bool succeeded)
{
    struct buffer *out = batch_replies(call->batch, &calls->out);
    struct json json = rpc_result_begin(out, &call->request);
    json_list(&json, "content");
    json_object(&json, NULL);
    json_string(&json, "type", "text");
    json_bytes(&json, "text", buffer_text(text), text->length);
    json_object_end(&json);
    gallery_write(&json, gallery);
    json_list_end(&json);
    json_bool(&json, "isError", !succeeded);
    rpc_result_end(&json, out);
}

static int start_first(struct calls *calls)
{
    if (!calls->first)
        return 0;
    if (calls->needs_survey && calls->first->use.order.operation == TOOL_RUN) {
        struct call *survey = xcalloc(1, sizeof(*survey));
        *survey = (struct call){calls->first, .use.order.operation = TOOL_SURVEY};
        calls->first = survey;
        calls->needs_survey = false;
    }
    struct tool_use *use = &calls->first->use;
    return tool_send(TOOL_CHANNEL_FD, &use->order, sizeof(use->order), &use->payload);
}

static int enqueue(struct calls *calls, struct call *call, struct error *err)
{
    size_t count = 0, bytes = 0;
    struct call **end = &calls->first;
    for (; *end; end = &(*end)->next, count++)
        bytes += (*end)->use.payload.length + (*end)->id.length;
    if (count >= WAITING_MAX || bytes >= WAITING_BYTES_MAX)
        return fail(err, ERROR_BUSY, "too many calls are waiting; try again when they have been answered");
    *end = call;
    return 0;
}

int calls_add(struct calls *calls, const struct rpc_request *request, struct batch *batch)
{
    AUTO_BUFFER struct buffer text = {0};
    struct error err;
    int tool = tool_find(calls->terms, node_text(request->params, "name", ""), &err);
    if (tool < 0) {
        rpc_write_error(batch_replies(batch, &calls->out), request, RPC_INVALID_PARAMS, err.message);
        return 0;
    }
    struct call *call = xcalloc(1, sizeof(*call));
    *call =
        (struct call){.id = *request->id, .request = {.id = &call->id, .revision = request->revision}, .batch = batch};
    call->id.text = arena_copy(&call->arena, request->id->text, request->id->length);
    batch_hold(batch);
    if (tool_read_arguments((enum tool)tool, node_get(request->params, "arguments"), &call->use, &err) == 0 &&
        enqueue(calls, call, &err) == 0)
        return calls->first == call ? start_first(calls) : 0;
    /*
     * The error is sent as a tool result, because clients hide protocol errors from the model, and the model can
     * correct this one.
     */
    words_for_error(&text, &err);
    reply(calls, call, &text, &(struct gallery){0}, false);
    call_free(calls, call);
    return 0;
}

int calls_cancel(struct calls *calls, const struct node *id)
{
    struct call **link = &calls->first;
    while (*link && !rpc_same_id((*link)->request.id, id))
        link = &(*link)->next;
    struct call *call = *link;
    if (!call)
        return 0;
    if (call == calls->first) {
        call->request.id = NULL;
        return tool_send(TOOL_CHANNEL_FD, &(struct tool_order){.operation = TOOL_CANCEL}, sizeof(struct tool_order),
                         &(struct buffer){0});
    }
    *link = call->next;
    call_free(calls, call);
    return 0;
}

/* Returns whether the call succeeded. */
static bool put_in_words(struct calls *calls, struct call *call, struct tool_answer *answer, struct buffer *body,
                         struct buffer *text, struct gallery *gallery)
{
    const struct tool_use *use = &call->use;
    const struct node *result;
    bool ran = use->order.operation == TOOL_RUN || use->order.operation == TOOL_SURVEY;
    if (answer->error.code != ERROR_NONE || (ran && json_parse(&call->arena, body, &result, &answer->error) < 0)) {
        words_for_error(text, &answer->error);
        return false;
    }
    if (ran) {
        bool succeeded = words_for_result(text, result);
        /* Without a session, each job's images are new. */
        if (!node_get(calls->terms, "id"))
            buffer_free(&calls->album.seen);
        album_update(&calls->album, &call->arena, result, gallery, text);
        return succeeded;
    }
    if (use->order.operation == TOOL_WRITE) {
        album_note(&calls->album, use->order.name, buffer_text(&use->payload), use->payload.length);
        buffer_format(text, "Wrote %zu bytes to %s.", use->payload.length, use->order.name);
        return true;
    }
    if (use->in_base64 || use->order.offset || !image_type(body->data, body->length))
        return words_for_file(text, body, use->order.offset, answer->file_bytes, use->in_base64);
    gallery_add(gallery, body->data, body->length);
    buffer_format(text, "%s is an image of %zu bytes, and is attached.", use->order.name, body->length);
    return true;
}

int calls_take_answer(struct calls *calls)
{
    AUTO_BUFFER struct buffer body = {0}, text = {0};
    struct gallery gallery = {0};
    struct tool_answer answer;
    struct call *call = calls->first;
    if (!call || tool_receive(TOOL_CHANNEL_FD, &answer, sizeof(answer), TOOL_ANSWER_MAX, &body) < 0)
        return -1;
    if (answer.workspace_was_lost)
        buffer_free(&calls->album.seen);
    calls->workspace_was_lost |= answer.workspace_was_lost != 0;
    if (calls->workspace_was_lost)
        buffer_add(&text, "Note: the earlier sandbox has ended, so this call had a new, empty workspace.\n");
    bool succeeded = put_in_words(calls, call, &answer, &body, &text, &gallery);
    if (call->request.id) {
        reply(calls, call, &text, &gallery, succeeded);
        calls->workspace_was_lost = false;
    }
    calls->first = call->next;
    call_free(calls, call);
    return start_first(calls);
}
