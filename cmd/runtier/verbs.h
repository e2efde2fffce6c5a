/* The verbs of `runtier`, one to a file, and the helpers that they share. Each verb returns the exit code. */
#pragma once

#include "cmd/runtier/options.h"
#include "runtime/base/json.h"
#include "runtime/wire/layout.h"

enum { EXIT_CHECK_FAILED = 1 };

int verb_run(struct invocation *invocation);
int verb_batch(struct invocation *invocation);
int verb_explain(struct invocation *invocation);
int verb_bundle(struct invocation *invocation);
int verb_doctor(struct invocation *invocation);
int verb_verify(struct invocation *invocation);
int verb_bench(struct invocation *invocation);
int verb_policy(struct invocation *invocation);
int verb_token(struct invocation *invocation);
int verb_image(struct invocation *invocation);
int verb_k8s(struct invocation *invocation);
int verb_engine_config(struct invocation *invocation);
int verb_audit(struct invocation *invocation);
int verb_serve(struct invocation *invocation);
int verb_session(struct invocation *invocation);
int verb_snapshot(struct invocation *invocation);
int verb_ps(struct invocation *invocation);
int verb_kill(struct invocation *invocation);
int verb_mcp(struct invocation *invocation);
int verb_gc(struct invocation *invocation);

/* Writes the request body that creates a session with the settings that the flags give. `name` may be NULL. */
void session_write_settings(struct buffer *out, const struct invocation *invocation, const char *name);
/* Writes the member `labels`, if --label was given. */
void write_label_flags(struct json *json, const struct invocation *invocation);

bool wants_json(const struct invocation *invocation);
/* Opens the one object of a verb's --json output. */
struct json report_begin(void);
void report_end(struct json *json);
/* Prints the error, as JSON if that was asked for, and returns `exit_code`. */
int report_failure(const struct invocation *invocation, const struct error *err, int exit_code);
/* Prints one line on stderr, with control characters made safe for a terminal. */
void say(const char *format, ...) PRINTF_LIKE(1);

struct policy;
/* Refuses a role whose name is too long for a Kubernetes handler. */
int check_handler_names(const struct policy *policy, struct error *err);

/* Checks that the first operand is one of `actions`, and that at most `more` follow it. Returns the action's index. */
int choose_action(const struct invocation *invocation, const char *const *actions, size_t more, struct error *err);
