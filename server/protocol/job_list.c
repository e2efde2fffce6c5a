#include "server/protocol/job_list.h"

#include <string.h>
#include <sys/param.h>

#include "runtime/policy/limits.h"
#include "server/protocol/request_message.h"
#include "server/protocol/tree.h"

struct trailer {
    uint64_t tree_bytes, previous_end;
};

struct job_place {
    uint64_t offset, length;
};

/* A limit that cannot be read is refused later, along with any other fault of the job. */
void job_list_note_memory(struct job_list *list, const struct node *job)
{
    CLEANUP(arena_free) struct arena arena = {0};
    const struct document document = {.arena = &arena};
    struct field root = field_root(&document, job), limits = field_get(&root, "limits");
    uint64_t memory = 0;
    limit_read(MEMBER(&limits, "memory"), LIMIT_MEMORY, &memory, &(struct error){0});
    list->most_memory = MAX(list->most_memory, memory);
}

void job_list_add(struct job_list *list, struct spool *contents, const struct node *job)
{
    uint64_t start = spool_length(contents);
    tree_pack_members(&contents->tail, job, KEYS(NULL), false);
    const struct trailer trailer = {.tree_bytes = spool_length(contents) - start, .previous_end = list->end};
    buffer_append(&contents->tail, &trailer, sizeof(trailer));
    list->end = spool_length(contents);
    job_list_note_memory(list, job);
    list->count++;
}

static void copy_out(const struct spool *spool, uint64_t offset, void *out, size_t size)
{
    struct bytes part = spool_part(spool, offset, size);
    memcpy(out, bytes_take(&part).data, size);
}

/* The index is in the order of the trailers, so it has the last job first. */
int job_list_make_index(const struct job_list *list, const struct spool *contents, struct spool *index,
                        struct error *err)
{
    uint64_t end = list->end;
    for (uint64_t left = list->count; left > 0; left--) {
        struct trailer trailer;
        if (list->count > BATCH_JOBS_MAX || end < sizeof(trailer) || end > spool_length(contents))
            return tree_fail_as_damaged(err);
        copy_out(contents, end -= sizeof(trailer), &trailer, sizeof(trailer));
        if (trailer.tree_bytes > MIN(end, REQUEST_TREE_MAX) || trailer.previous_end > end - trailer.tree_bytes)
            return tree_fail_as_damaged(err);
        const struct job_place place = {.offset = end - trailer.tree_bytes, .length = trailer.tree_bytes};
        if (spool_append(index, &place, sizeof(place), err) < 0)
            return -1;
        end = trailer.previous_end;
    }
    return 0;
}

int job_list_read(const struct spool *contents, const struct spool *index, uint64_t number, struct arena *arena,
                  const struct node **job, struct error *err)
{
    AUTO_BUFFER struct buffer packed = {0};
    struct job_place place;
    copy_out(index, spool_length(index) - (number + 1) * sizeof(place), &place, sizeof(place));
    for (struct bytes rest = spool_part(contents, place.offset, place.length); rest.length;) {
        struct bytes piece = bytes_take(&rest);
        buffer_append(&packed, piece.data, piece.length);
    }
    return tree_unpack_map(arena, &packed, 1, job, err);
}
