/* What the unit tests share. Each test is a process of its own, and frees its memory so that leaks show. */
#pragma once

#include "runtime/policy/plan.h"
#include "test/expect.h"

#define SUITE(name) TestSuite(name, .fini = end_test, .timeout = 120)

extern struct arena test_arena;
extern struct error err;
#define FORMAT(...) arena_format(&test_arena, __VA_ARGS__)

void end_test(void);
/* Made on first use, and removed at the end of the test. */
const char *scratch_directory(void);

/* These keep what they return until the end of the test, and return NULL with `err` set for bad input. */
const struct policy *read_policy(const char *text);
/* Single quotes in the text stand for double ones. */
const struct request *read_request(const char *text);
const struct plan *make_plan(const struct policy *policy, const char *request_text);

/* A seeded generator, so that a failure can be repeated. */
unsigned random_below(unsigned bound);
#define PICK(...) pick(KEYS(__VA_ARGS__))
const char *pick(const char *const *choices);
