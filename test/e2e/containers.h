/*
 * For the tests of runtier-oci. The policy has the roles `low` (runc), `crun`, `shim` and `high` (gVisor), each on a
 * tier of its own name, in that order. Bundles are directories in the scratch directory, with busybox as their rootfs.
 */
#pragma once

#include "test/e2e/harness.h"

/* Defines the same test for each way to run a container: directly, and through a stand-in for gVisor and for a shim. */
#define ON_EACH_ROLE(suite, name) \
    static void name(void); \
    ON_ROLE(suite, name, low) ON_ROLE(suite, name, high) ON_ROLE(suite, name, shim) static void name(void)
#define ON_ROLE(suite, name, which) \
    Test(suite, name##_as_##which) \
    { \
        use_role(#which, "", ""); \
        name(); \
        expect_no_container(); \
    }

extern const char *role, *oci_path;

/* Makes `name` the default role. `high_keys` go into gVisor's class, and `rest` at the policy's top level. */
void use_role(const char *name, const char *high_keys, const char *rest);
/* Returns an id that no other test has, which matters because runtimes name cgroups after it. */
const char *unique_id(const char *name);
/* Writes the bundle `id`. `changes` is JSON, with single quotes for double ones, laid over a plain config.json. */
void write_container(const char *id, const char *script, const char *changes);

#define OCI(...) run_with_input("", KEYS(oci_path, __VA_ARGS__))
struct outcome run_container(const char *script, const char *changes);
/* Runs a command that leaves a container holding its streams. The command must succeed. */
struct process detach(const char *const *argv);
#define DETACH(...) detach(KEYS(oci_path, __VA_ARGS__))
void await_status(const char *id, const char *status);
void expect_failure(struct outcome outcome, const char *part);
/* The last record of the audit log. */
struct outcome last_decision(void);
void expect_no_container(void);
