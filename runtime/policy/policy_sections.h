/* Shared by the files that read a policy's sections; nothing else includes it. */
#pragma once

#include "runtime/policy/policy.h"

enum { SECTION_ENTRIES_MAX = 10000, LIST_ENTRIES_MAX = 1000 };

int read_version(const struct field *field, struct error *err);
int read_description(const struct field *field, const char **description, struct error *err);
int read_label(const struct field *where, const char *name, struct error *err);
/* Reads the keys of a map, each of which is a name that the policy defines. */
int read_named_entries(const struct field *section, struct names *names, struct error *err);
int read_host_path(const struct policy *policy, const struct field *field, const char **path, struct error *err);
int read_tier_name(const struct policy *policy, const struct field *field, const struct tier **tier, struct error *err);
int read_settings(const struct policy *policy, const struct field *map, const char *place, struct settings *settings,
                  struct error *err);
/* `levels` lists the settings from the innermost, which were read from `map`, out to the built-in ones. */
int check_defaults_fit(const struct field *map, const struct settings *const *levels, struct error *err);
#define LEVELS(...) ((const struct settings *const[]){__VA_ARGS__, NULL})
/* Reads a list of strings, or a single string. */
int read_one_or_more(const struct field *field, struct names *names, struct error *err);
/* Reads a list whose entries must all be among `known`. */
int read_known_names(const struct field *field, const char *what, const struct names *known, struct names *names,
                     struct error *err);
/* Replaces the name or alias with the language's own name. */
int read_language_name(const struct policy *policy, const struct field *where, const char **name, struct error *err);
int require_one_of(const struct field *map, const char *first, const char *second, struct error *err);

int read_classes(struct policy *policy, const struct field *section, const struct backend *const *backends,
                 struct error *err);
/* This also replaces the class's backend by its row for the class's kernel. */
int read_class_cluster(struct policy *policy, const struct field *entry, struct runtime_class *class,
                       struct error *err);
int read_class_oci(const struct field *map, struct runtime_class *class, struct error *err);
int read_oci_rules(struct policy *policy, const struct field *section, struct error *err);
int read_tiers(struct policy *policy, const struct field *section, struct error *err);
int read_languages(struct policy *policy, const struct field *section, struct error *err);
int read_roles(struct policy *policy, const struct field *section, struct error *err);
int read_pool(const struct policy *policy, const struct field *field, struct pool_settings *pool, struct error *err);
/* Reads the sections `server` and `callers`. */
int read_server(struct policy *policy, const struct field *root, struct error *err);
int read_escalations(struct policy *policy, const struct field *section, struct error *err);
/* Reads `secrets`, `hosts`, `egress` and `audit`. These come before the roles, which may refer to them. */
int read_services(struct policy *policy, const struct field *root, struct error *err);
/* Reads `server`, `callers` and `oci`. These come after the roles, to which they refer. */
int read_server_and_oci(struct policy *policy, const struct field *root, struct error *err);
