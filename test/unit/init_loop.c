/* The supervisor's operations against the init's real loop, with no sandbox between them. */
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "runtime/sandbox/file_operation.h"
#include "runtime/sandbox/upload.h"
#include "test/fake/sandbox.h"
#include "test/unit/support.h"

static struct fake_sandbox fake;
static struct supervisor *const supervisor = &fake.supervisor;
static struct result result;
static pid_t init;

static void start_init(void)
{
    char program[4096] = "";
    cr_assert_gt(readlink("/proc/self/exe", program, sizeof(program) - 1), 0);
    *strrchr(program, '/') = '\0';
    cr_assert_eq(chdir(scratch_directory()), 0);
    fake_sandbox_open(&fake, SANDBOX_FOR_ONE_JOB);
    if ((init = fork()) == 0) {
        dup2(fake.init_input, STDIN_FILENO);
        dup2(fake.init_output, STDOUT_FILENO);
        execl(FORMAT("%s/fake-init", program), "fake-init", NULL);
        _exit(1);
    }
    close_fd(&fake.init_input);
    close_fd(&fake.init_output);
    cr_assert_eq(supervisor_await_start(supervisor, -1, &err), 0, "%s", err.message);
}

static void end_init(void)
{
    int status = -1;
    cr_expect_not(supervisor_has_failed(supervisor), "%s", supervisor->failure.message);
    fake_sandbox_close(&fake);
    result_free(&result);
    cr_expect(waitpid(init, &status, 0) == init && status == 0);
    end_test();
}

TestSuite(init_loop, .init = start_init, .fini = end_init, .timeout = 120);

static const char *file_text(const char *path)
{
    AUTO_BUFFER struct buffer text = {0};
    return read_file(AT_FDCWD, path, 8 << 20, &text, &err) < 0 ? NULL : FORMAT("%s", buffer_text(&text));
}

/* Several windows of text in which no two places look alike. */
static struct bytes long_text(void)
{
    AUTO_BUFFER struct buffer text = {0};
    for (int line = 0; text.length < 5 * (size_t)CHANNEL_WINDOW_BYTES; line++)
        buffer_format(&text, "%d\n", line);
    return (struct bytes){arena_copy(&test_arena, text.data, text.length), text.length};
}

Test(init_loop, files_input_and_output_longer_than_the_window_arrive_whole)
{
    struct input_file file = {.path = "in/file", .contents = long_text()};
    struct job_request request =
        fake_job_request(KEYS("sh", "-c", "cat; cp in/file out; cat out >&2; exit 3"), &result);
    request.process.files = &file;
    request.process.file_count = 1;
    request.process.input = file.contents;
    request.process.collect = names_of(KEYS("out"));
    job_run(supervisor, &request);
    cr_assert(result.status == STATUS_EXITED && result.exit_code == 3 && result.file_count == 1);
    cr_assert(strcmp(buffer_text(&result.streams[0].kept.tail), file.contents.data) == 0);
    cr_assert(strcmp(buffer_text(&result.streams[1].kept.tail), file.contents.data) == 0);
    cr_assert(strcmp(buffer_text(&result.contents.tail), file.contents.data) == 0);
}

Test(init_loop, a_refusal_ends_only_its_own_channel)
{
    struct input_file files[] = {{.path = "a", .contents = {"1", 1}}, {.path = "a/b", .contents = {"2", 1}}};
    struct job_request request = fake_job_request(KEYS("touch", "ran"), &result);
    request.process.files = files;
    request.process.file_count = COUNT_OF(files);
    job_run(supervisor, &request);
    cr_assert(result.error.code == ERROR_CONFLICT && strstr(result.error.message, "a/b") && !file_text("ran"));
    result_free(&result);
    request = fake_job_request(KEYS("cat", "a"), &result);
    job_run(supervisor, &request);
    expect_text(buffer_text(&result.streams[0].kept.tail), "1");
}

Test(init_loop, transfers_go_on_while_a_job_runs_and_a_reader_stalls)
{
    struct bytes text = long_text();
    struct job_request request = fake_job_request(KEYS("sh", "-c", "until [ -e go ]; do sleep 0.01; done"), &result);
    struct job job;
    struct upload upload;
    CLEANUP(file_operation_free) struct file_operation stalled;
    cr_assert_eq(create_file(AT_FDCWD, "big", 0644, text.data, text.length, &err), 0);
    cr_assert_eq(truncate("big", 4 << 20), 0);
    job_start(&job, supervisor, &request);
    const struct wire_file_request read = {.file_bytes_max = UINT32_MAX, .action = FILES_READ};
    file_operation_start(&stalled, supervisor, &(struct file_order){.request = read, .path = "big", .second_path = ""});
    for (const char *const *path = KEYS("first", "go"); *path; path++) {
        cr_assert(operation_is_running(&job.operation));
        upload_start(&upload, supervisor, *path, FILE_REGULAR, (struct attributes){0});
        upload_write(&upload, text.data, text.length, true);
        supervisor_run(supervisor, &upload.operation);
        cr_assert(upload.outcome.code == ERROR_NONE && strcmp(file_text(*path), text.data) == 0);
    }
    supervisor_run(supervisor, &job.operation);
    cr_assert(result.status == STATUS_EXITED && result.exit_code == 0);
    cr_assert(operation_is_running(&stalled.operation));
    cr_assert(stalled.released > 0 && stalled.released <= CHANNEL_WINDOW_BYTES + FRAME_CHUNK_BYTES);
}

Test(init_loop, a_cancelled_upload_leaves_the_old_file_and_nothing_else)
{
    struct upload upload;
    cr_assert_eq(create_file(AT_FDCWD, "a", 0644, "old", 3, &err), 0);
    upload_start(&upload, supervisor, "a", FILE_REGULAR, (struct attributes){0});
    upload_write(&upload, "new", 3, false);
    cr_assert_eq(supervisor_await_whole(supervisor, supervisor_ping(supervisor), -1, &err), 0);
    cr_assert_not_null(file_text(".runtier-upload-0"));
    upload_cancel(&upload);
    cr_assert_eq(supervisor_await_whole(supervisor, supervisor_ping(supervisor), -1, &err), 0);
    expect_text(file_text("a"), "old");
    cr_assert_null(file_text(".runtier-upload-0"));
    cr_assert_eq(supervisor->link.count, 0);
}

Test(init_loop, a_job_that_reads_no_input_is_still_stopped_at_its_timeout)
{
    struct job_request request = fake_job_request(KEYS("sleep", "500"), &result);
    request.process.input = long_text();
    request.process.timeout_ms = 50;
    job_run(supervisor, &request);
    cr_assert_eq(result.status, STATUS_TIMEOUT);
}
