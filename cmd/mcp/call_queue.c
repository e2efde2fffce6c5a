#include "cmd/mcp/call_queue.h"

#include <stdlib.h>
#include <string.h>

#include "cmd/mcp/tools.h"
#include "cmd/mcp/words.h"
#include "runtime/base/node_edit.h"
#include "runtime/result/wording.h"

enum { WAITING_MAX = 256, WAITING_BYTES_MAX = 4 * TOOL_MESSAGE_MAX };

struct call {
    struct call *next;
    struct arena arena;
    struct node id;
    struct rpc_request request; /* its id is NULL once the call has been cancelled */
    struct batch *batch;
    struct tool_use use;
    const struct node *result; /* once its job has ended */
};

static void call_free(struct call_queue *queue, struct call *call)
{
    batch_release(call->batch, &queue->out);
    arena_free(&call->arena);
    buffer_free(&call->use.payload);
    free(call);
}

static void reply(struct call_queue *queue, const struct call *call, const struct buffer *text,
                  const struct attachments *attachments, bool succeeded)
{
    struct buffer *out = batch_replies(call->batch, &queue->out);
    struct json json = rpc_result_begin(out, &call->request);
    json_list(&json, "content");
    json_object(&json, NULL);
    json_string(&json, "type", "text");
    json_bytes(&json, "text", buffer_text(text), text->length);
    json_object_end(&json);
    attachments_write(&json, attachments);
    json_list_end(&json);
    json_bool(&json, "isError", !succeeded);
    rpc_result_end(&json, out);
}

static int start_first(struct call_queue *queue)
{
    if (!queue->first)
        return 0;
    if (queue->needs_image_scan && tool_operation_is_job(queue->first->use.request.operation)) {
        struct call *scan = xcalloc(1, sizeof(*scan));
        *scan = (struct call){queue->first, .use.request.operation = TOOL_LIST_IMAGES};
        queue->first = scan;
        queue->needs_image_scan = false;
    }
    struct tool_use *use = &queue->first->use;
    return tool_send(TOOL_CHANNEL_FD, &use->request, sizeof(use->request), &use->payload);
}

static int enqueue(struct call_queue *queue, struct call *call, struct error *err)
{
    size_t count = 0, bytes = 0;
    struct call **end = &queue->first;
    for (; *end; end = &(*end)->next, count++)
        bytes += (*end)->use.payload.length + (*end)->id.length;
    if (count >= WAITING_MAX || bytes >= WAITING_BYTES_MAX)
        return fail(err, ERROR_BUSY, "too many calls are waiting; try again when they have been answered");
    *end = call;
    return 0;
}

int call_queue_add(struct call_queue *queue, const struct rpc_request *request, struct batch *batch)
{
    AUTO_BUFFER struct buffer text = {0};
    struct error err;
    int tool = tool_find(queue->settings, node_text(request->params, "name", ""), &err);
    if (tool < 0) {
        rpc_write_error(batch_replies(batch, &queue->out), request, RPC_INVALID_PARAMS, err.message);
        return 0;
    }
    struct call *call = xcalloc(1, sizeof(*call));
    *call =
        (struct call){.id = *request->id, .request = {.id = &call->id, .revision = request->revision}, .batch = batch};
    call->id.text = arena_copy(&call->arena, request->id->text, request->id->length);
    batch_hold(batch);
    if (tool_read_arguments((enum tool)tool, node_get(request->params, "arguments"), &call->use, &err) == 0 &&
        enqueue(queue, call, &err) == 0)
        return queue->first == call ? start_first(queue) : 0;
    /*
     * The error is sent as a tool result, because clients hide protocol errors from the model, and the model can
     * correct this one.
     */
    describe_error(&text, &err);
    reply(queue, call, &text, &(struct attachments){0}, false);
    call_free(queue, call);
    return 0;
}

int call_queue_cancel(struct call_queue *queue, const struct node *id)
{
    struct call **link = &queue->first;
    while (*link && !rpc_same_id((*link)->request.id, id))
        link = &(*link)->next;
    struct call *call = *link;
    if (!call)
        return 0;
    if (call == queue->first) {
        call->request.id = NULL;
        return tool_send(TOOL_CHANNEL_FD, &(struct tool_request){.operation = TOOL_CANCEL}, sizeof(struct tool_request),
                         &(struct buffer){0});
    }
    *link = call->next;
    call_free(queue, call);
    return 0;
}

/* Returns whether the call succeeded. */
static bool describe_answer(struct call_queue *queue, struct call *call, struct tool_answer *answer,
                            struct buffer *body, struct buffer *text, struct attachments *attachments)
{
    const struct tool_use *use = &call->use;
    const struct node *result;
    bool ran = tool_operation_is_job(use->request.operation);
    if (answer->error.code != ERROR_NONE || (ran && json_parse(&call->arena, body, &result, &answer->error) < 0)) {
        describe_error(text, &answer->error);
        return false;
    }
    if (ran) {
        call->result = result;
        bool succeeded = describe_result(text, result);
        attachments_add_displayed(attachments, &call->arena, result, text);
        /* Without a session, each job's images are new. */
        if (!node_get(queue->settings, "id"))
            buffer_free(&queue->seen_images.seen);
        seen_images_update(&queue->seen_images, &call->arena, result, attachments, text);
        return succeeded;
    }
    if (use->request.operation >= TOOL_START_PROCESS)
        return describe_process_answer(text, (enum tool_operation)use->request.operation, body);
    if (use->request.operation == TOOL_WRITE) {
        seen_images_add(&queue->seen_images, use->request.name, buffer_text(&use->payload), use->payload.length);
        buffer_format(text, "Wrote %zu bytes to %s.", use->payload.length, use->request.name);
        return true;
    }
    if (use->in_base64 || use->request.offset || !image_type(body->data, body->length))
        return describe_file(text, body, use->request.offset, answer->file_bytes, use->in_base64);
    attachments_add(attachments, body->data, body->length);
    buffer_format(text, "%s is an image of %zu bytes, and is attached.", use->request.name, body->length);
    return true;
}

/* A loss is kept until a reply can carry it, since the call that met it may have been cancelled, or be our own. */
static void note_losses(struct call_queue *queue, const struct call *call, const struct tool_answer *answer)
{
    if (answer->ending.code != ERROR_NONE)
        queue->ending = answer->ending;
    queue->state_was_lost |= answer->was_paused || node_is_true(node_get(call->result, "state_lost"));
}

static void tell_of_losses(struct call_queue *queue, const struct call *call, struct buffer *text)
{
    bool result_says_so = node_is_true(node_get(call->result, "state_lost"));
    /* Deleting a session cancels its job. */
    bool has_files = strcmp(node_text(queue->settings, "workspace", ""), "disk") == 0 &&
                     strcmp(node_text(call->result, "status", ""), "cancelled") != 0;
    if (queue->ending.code != ERROR_NONE)
        buffer_format(text, "Note: %s. This call had a new workspace.\n", queue->ending.message);
    else if (queue->state_was_lost && (has_files || !result_says_so))
        buffer_format(text, "Note:%s%s\n", result_says_so ? "" : " " NOTE_OF_LOST_STATE,
                      has_files ? " The files in the workspace and the home are kept." : "");
    queue->ending = (struct error){0};
    queue->state_was_lost = false;
}

int call_queue_take_answer(struct call_queue *queue)
{
    AUTO_BUFFER struct buffer body = {0}, outcome = {0}, text = {0};
    struct attachments attachments = {0};
    struct tool_answer answer;
    struct call *call = queue->first;
    if (!call || tool_receive(TOOL_CHANNEL_FD, &answer, sizeof(answer), TOOL_ANSWER_MAX, &body) < 0)
        return -1;
    if (answer.ending.code != ERROR_NONE)
        buffer_free(&queue->seen_images.seen);
    bool succeeded = describe_answer(queue, call, &answer, &body, &outcome, &attachments);
    note_losses(queue, call, &answer);
    if (call->request.id) {
        tell_of_losses(queue, call, &text);
        buffer_append(&text, buffer_text(&outcome), outcome.length);
        reply(queue, call, &text, &attachments, succeeded);
    }
    queue->first = call->next;
    call_free(queue, call);
    return start_first(queue);
}
