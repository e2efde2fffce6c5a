/* The wire between the supervisor and the init. */
#include "runtime/wire/link.h"
#include "test/unit/support.h"

SUITE(frames);

Test(frames, a_frame_is_taken_only_once_it_is_whole)
{
    AUTO_BUFFER struct buffer sent = {0};
    struct frame_reader reader = {0};
    struct frame frame;
    frame_append(&sent, &(struct frame){FRAME_FILE_BEGIN, 1, &(struct wire_file){.size = 5}, "a/b", 3});
    for (size_t i = 0; i < sent.length; i++) {
        cr_assert_eq(frame_next(&reader, &frame), 0);
        buffer_append(&reader.bytes, sent.data + i, 1);
    }
    cr_assert_eq(frame_next(&reader, &frame), 1);
    expect_text(frame_text(&test_arena, &frame), "a/b");
    cr_assert_eq(frame_next(&reader, &frame), 0);
    buffer_free(&reader.bytes);
}

Test(frames, a_bad_header_is_refused_before_its_payload_arrives)
{
    static const struct frame_header headers[] = {
        {FRAME_NONE},
        {FRAME_KIND_COUNT},
        {FRAME_DATA, .length = FRAME_CHUNK_BYTES + 1},
        {FRAME_EXIT, .length = 3},
        {FRAME_PONG, .length = 1},
        {FRAME_ARG, .length = UINT32_MAX},
    };
    for (size_t i = 0; i < COUNT_OF(headers); i++) {
        struct frame_reader reader = {0};
        struct frame frame;
        buffer_append(&reader.bytes, &headers[i], sizeof(headers[i]));
        cr_assert_eq(frame_next(&reader, &frame), -1, "header %zu", i);
        buffer_free(&reader.bytes);
    }
}

static const char zeros[sizeof(struct wire_hello)];

/* Returns what link_receive does. */
static int receive(struct link *link, struct frame frame)
{
    struct operation *owner;
    frame.head = frame.head ? frame.head : zeros;
    frame_append(&link->reader.bytes, &frame);
    return link_receive(link, &frame, &owner);
}

static struct link greeted_host(void)
{
    struct link host = link_make(SIDE_HOST);
    link_send(&host, (struct frame){FRAME_HELLO, CONTROL_CHANNEL, zeros});
    cr_assert_eq(receive(&host, (struct frame){FRAME_HELLO}), 1);
    return host;
}

Test(frames, the_init_may_open_only_egress_and_only_with_a_network)
{
    CLEANUP(link_free) struct link host = greeted_host();
    cr_assert_eq(receive(&host, (struct frame){FRAME_OPEN_EGRESS, 2}), -1);
    link_send(&host, (struct frame){FRAME_NETWORK});
    for (enum frame_kind kind = FRAME_HELLO; kind < FRAME_KIND_COUNT; kind++)
        if (kind != FRAME_OPEN_EGRESS)
            cr_assert_eq(receive(&host, (struct frame){kind, 2}), -1, "%s", frame_kind_name(kind));
    cr_assert_eq(receive(&host, (struct frame){FRAME_OPEN_EGRESS, 1}), -1, "that id is the host's");
    for (uint32_t i = 1; i <= LINK_CHANNELS_MAX + 1; i++)
        cr_assert_eq(receive(&host, (struct frame){FRAME_OPEN_EGRESS, 2 * i}), i <= LINK_CHANNELS_MAX ? 1 : -1);
}

Test(frames, a_sender_must_keep_to_its_window)
{
    static const char chunk[FRAME_CHUNK_BYTES];
    CLEANUP(link_free) struct link host = greeted_host();
    uint32_t id = link_open(&host, (struct frame){FRAME_OPEN_PROCESS}, NULL);
    struct frame data = {FRAME_DATA, id, .body = chunk, .length = sizeof(chunk)};
    link_send(&host, (struct frame){FRAME_START, id, zeros});
    for (int i = 0; i < CHANNEL_WINDOW_BYTES / FRAME_CHUNK_BYTES; i++)
        cr_assert_eq(receive(&host, data), 1);
    cr_assert_eq(receive(&host, data), -1);
    link_acknowledge(&host, id, 0);
    cr_assert_eq(receive(&host, data), 1);
    cr_assert_eq(receive(&host, (struct frame){FRAME_ACK, id, &(struct wire_ack){1}}), -1, "the host has sent nothing");
}

Test(frames, a_reset_channel_takes_what_crossed_the_reset_and_nothing_after_its_close)
{
    CLEANUP(link_free) struct link host = greeted_host();
    uint32_t id = link_open(&host, (struct frame){FRAME_OPEN_PROCESS}, NULL);
    link_send(&host, (struct frame){FRAME_START, id, zeros});
    link_close(&host, id, 0, NULL);
    cr_assert_eq(receive(&host, (struct frame){FRAME_DATA, id}), 1);
    cr_assert_eq(receive(&host, (struct frame){FRAME_CLOSE, id}), 1);
    cr_assert_eq(receive(&host, (struct frame){FRAME_DATA, id}), -1);
}

/* Whatever each side may send by its own table, in whatever way the frames cross, the other side must accept. */
Test(frames, frames_that_cross_are_valid_at_both_ends)
{
    struct link ends[] = {link_make(SIDE_HOST), link_make(SIDE_INIT)};
    unsigned delivered = 0;
    for (int step = 0; step < 100000; step++) {
        unsigned side = random_below(2);
        struct link *from = &ends[side], *to = &ends[!side];
        struct frame frame = {1 + random_below(FRAME_KIND_COUNT - 1), .head = zeros};
        struct operation *owner;
        size_t which = random_below((unsigned)from->count + 1);
        frame.channel = which < from->count ? from->channels[which].id : CONTROL_CHANNEL;
        if (random_below(8) == 0) {
            buffer_append(&to->reader.bytes, from->out.data, from->out.length);
            buffer_truncate(&from->out, 0);
            for (int found; (found = link_receive(to, &frame, &owner)) != 0; delivered++)
                cr_assert_eq(found, 1, "step %d: %s", step, frame_kind_name(frame.kind));
        } else if (from->count >= 4 || !link_open(from, frame, NULL)) {
            link_try_send(from, &frame);
        }
    }
    cr_assert_gt(delivered, 1000);
    link_free(&ends[0]);
    link_free(&ends[1]);
}

Test(frames, kernels_are_told_apart_by_boot_and_else_by_build)
{
    struct kernel_identity host = {"boot-1", "6.1", "#1 Debian"};
    cr_assert(kernel_is_same(&host, &host));
    cr_assert_not(kernel_is_same(&host, &(struct kernel_identity){"boot-2", "6.1", "#1 Debian"}));
    cr_assert_not(kernel_is_same(&host, &(struct kernel_identity){"", "4.4.0", "#1 2016"}));
    /* Hiding the boot id, or changing the release with a personality, does not make another kernel. */
    cr_assert(kernel_is_same(&host, &(struct kernel_identity){"", "2.6.61", "#1 Debian"}));
}
