#include "cmd/init/upload.h"

#include <errno.h>
#include <stdlib.h>

#include "cmd/init/file_writer.h"

struct incoming_files {
    struct operation operation;
    struct file_writer files;
};

static bool take_frame(struct operation *operation, const struct frame *frame)
{
    struct incoming_files *upload = OWNER_OF(operation, struct incoming_files, operation);
    file_writer_take_frame(&upload->files, frame);
    link_acknowledge(&init.link, frame->channel, 0);
    if (frame->kind == FRAME_END || frame->kind == FRAME_RESET) {
        link_close(&init.link, frame->channel, frame->kind == FRAME_RESET ? ECANCELED : upload->files.cause,
                   upload->files.fault);
        operation_finish(operation);
        file_writer_free(&upload->files);
        free(upload);
    }
    return true;
}

struct operation *upload_open(uint32_t channel)
{
    (void)channel;
    struct incoming_files *upload = xcalloc(1, sizeof(*upload));
    *upload = (struct incoming_files){.operation.take_frame = take_frame, .files = file_writer_make(NULL)};
    return &upload->operation;
}
