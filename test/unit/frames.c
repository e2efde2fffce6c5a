/* The wire between the supervisor and the init. */
#include "runtime/wire/frame.h"
#include "test/unit/support.h"

SUITE(frames);

Test(frames, a_frame_is_taken_only_once_it_is_whole)
{
    AUTO_BUFFER struct buffer sent = {0};
    struct frame_reader reader = {0};
    struct frame frame;
    frame_append(&sent, FRAME_FILE_BEGIN, &(struct wire_file){.size = 5}, sizeof(struct wire_file), "a/b", 3);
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
    static const uint32_t headers[][2] = {
        {0, 0},          {FRAME_KIND_END, 0}, {FRAME_STDOUT, FRAME_CHUNK_BYTES + 1},
        {FRAME_EXIT, 3}, {FRAME_READY, 1},    {FRAME_ARG, UINT32_MAX},
    };
    for (size_t i = 0; i < COUNT_OF(headers); i++) {
        struct frame_reader reader = {0};
        struct frame frame;
        buffer_append(&reader.bytes, headers[i], sizeof(headers[i]));
        cr_assert_eq(frame_next(&reader, &frame), -1, "header %zu", i);
        buffer_free(&reader.bytes);
    }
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
