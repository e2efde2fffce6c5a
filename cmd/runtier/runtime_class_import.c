#include "cmd/runtier/runtime_class_import.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "backends/table.h"
#include "runtime/base/encoding.h"
#include "runtime/base/node_edit.h"
#include "runtime/base/text.h"
#include "runtime/base/yaml.h"

enum { CLASSES_MAX = 1000 };

static int check_maps(const struct class_import *import, struct error *err)
{
    struct names known = {0};
    for (size_t i = 0; backend_table[i]; i++)
        if (!backend_table[i]->is_remote)
            names_add(import->arena, &known, backend_table[i]->name);
    for (size_t i = 0; i < import->maps.count; i++) {
        const char *equals = strchr(import->maps.items[i], '=');
        if (!equals || !names_contain(&known, equals + 1))
            return fail(err, ERROR_INVALID_REQUEST, "--map %.100s: write HANDLER=BACKEND, and for the backend %s",
                        import->maps.items[i], SUGGEST(equals ? equals + 1 : "", &known));
    }
    return 0;
}

static const char *backend_for(const struct class_import *import, const char *handler)
{
    static const char *const usual[][2] = {
        {"runc", "runc"}, {"crun", "crun"}, {"runsc", "runsc"}, {"gvisor", "runsc"}, {"kata", "kata"}};
    const char *prefix = arena_format(import->arena, "%s=", handler);
    for (size_t i = import->maps.count; i-- > 0;)
        if (starts_with(import->maps.items[i], prefix))
            return import->maps.items[i] + strlen(prefix);
    for (size_t i = 0; i < COUNT_OF(usual); i++)
        if (strcmp(handler, usual[i][0]) == 0)
            return usual[i][1];
    return starts_with(handler, "kata-") ? "kata" : NULL;
}

/* In Kubernetes 120M is 120,000,000 and 120m is 0.12; in a policy both are 120Mi. */
static int read_quantity(const char *text, long double scale, uint64_t *value, struct error *err)
{
    static const struct {
        const char *suffix;
        long double factor;
    } units[] = {{"", 1},     {"n", 1e-9L}, {"u", 1e-6L},    {"m", 1e-3L},    {"k", 1e3L},     {"M", 1e6L},
                 {"G", 1e9L}, {"T", 1e12L}, {"Ki", 0x1p10L}, {"Mi", 0x1p20L}, {"Gi", 0x1p30L}, {"Ti", 0x1p40L}};
    char *end;
    long double number = strtold(text, &end);
    for (size_t i = 0; i < COUNT_OF(units) && end != text && strspn(text, "0123456789.eE+") >= (size_t)(end - text);
         i++) {
        if (strcmp(end, units[i].suffix) == 0 && number * units[i].factor * scale < 0x1p60L) {
            *value = (uint64_t)(number * units[i].factor * scale + 0.999L);
            return 0;
        }
    }
    return fail(err, ERROR_INVALID_REQUEST,
                "cannot read the overhead \"%.40s\"; write a quantity such as 120Mi or 250m", text);
}

static int add_overhead(struct class_import *import, const struct node *object, const struct node **class,
                        struct error *err)
{
    struct arena *arena = import->arena;
    const struct node *amounts = node_find(object, KEYS("overhead", "podFixed"));
    for (size_t i = 0; i < node_count(amounts) && amounts->kind == NODE_MAP; i++) {
        const char *key = amounts->members[i].key;
        bool cpu = strcmp(key, "cpu") == 0;
        uint64_t value = 0;
        if (!cpu && strcmp(key, "memory") != 0)
            names_add(arena, &import->notes,
                      arena_format(arena, "a policy has no overhead for %.100s, so it is left out", key));
        else if (read_quantity(node_text(amounts, key, ""), cpu ? 1000 : 1, &value, err) < 0)
            return -1;
        if (value)
            *class = node_with_path(arena, *class, KEYS("overhead", key),
                                    node_of_text(arena, cpu ? arena_format(arena, "%" PRIu64 "m", value)
                                                            : arena_string(arena, LIMIT_TEXT(LIMIT_MEMORY, value))));
    }
    return 0;
}

static int add_class(struct class_import *import, const struct node *object, struct error *err)
{
    struct arena *arena = import->arena;
    const char *given = node_text(node_get(object, "metadata"), "name", NULL),
               *handler = node_text(object, "handler", NULL);
    if (!given || !handler)
        return fail(err, ERROR_INVALID_REQUEST, "a RuntimeClass lacks metadata.name or handler");
    const char *backend = backend_for(import, handler);
    if (!backend && (strcmp(handler, HANDLER_NAME) == 0 || starts_with(handler, HANDLER_NAME "-"))) {
        names_add(arena, &import->notes, arena_format(arena, "%s is runtier's own, so it is left out", given));
        return 0;
    }
    if (!backend)
        return fail(err, ERROR_INVALID_REQUEST,
                    "%.100s has the unknown handler %.100s; say what runs it, with --map %.100s=BACKEND", given,
                    handler, handler);
    char *name = arena_string(arena, given);
    for (char *dot; (dot = strchr(name, '.'));)
        *dot = '-';
    if (node_get(import->classes, name))
        return fail(err, ERROR_INVALID_REQUEST, "there are two classes that would be named %.100s; rename one", name);
    if (node_count(import->classes) == CLASSES_MAX)
        return fail(err, ERROR_TOO_LARGE, "it has more than the maximum of %d classes", CLASSES_MAX);
    if (strcmp(name, given) != 0)
        names_add(arena, &import->notes,
                  arena_format(arena, "%s is named %s, as a class's name has no dots", given, name));

    const struct node *class = node_with(arena, NULL, "backend", node_of_text(arena, backend));
    if (strcmp(backend, "shim") == 0)
        class =
            node_with(arena, class, "path", node_of_text(arena, arena_format(arena, "containerd-shim-%s-v2", handler)));
    if (strcmp(backend, "kata") == 0 && strcmp(handler, "kata") != 0)
        names_add(
            arena, &import->notes,
            arena_format(arena, "give %s the `config` file that the engine has for the handler %s", name, handler));
    if (add_overhead(import, object, &class, err) < 0)
        return fail_within(err, "%.100s", given);
    class = node_with(arena, class, "scheduling", node_find(object, KEYS("scheduling")));
    import->classes = node_with(arena, import->classes, name, class);
    return 0;
}

/* The items of a RuntimeClassList may omit their `kind`. */
static int add_object(struct class_import *import, const struct node *object, const char *implied_kind,
                      struct error *err)
{
    const char *kind = node_text(object, "kind", implied_kind);
    const struct node *items = node_get(object, "items");
    if (strcmp(kind, "RuntimeClass") == 0)
        return add_class(import, object, err);
    for (size_t i = 0; i < node_count(items); i++)
        if (add_object(import, items->members[i].value, strcmp(kind, "RuntimeClassList") == 0 ? "RuntimeClass" : "",
                       err) < 0)
            return -1;
    return 0;
}

/* At the start of a line, three dashes and a blank can only begin a document. */
static const char *next_document(const char *text)
{
    for (const char *at = text; (at = strstr(at, "\n---")); at++)
        if (strchr(" \t\r\n", at[4]))
            return at + 1;
    return text + strlen(text);
}

int runtime_classes_import(struct class_import *import, struct buffer *text, struct error *err)
{
    if (check_maps(import, err) < 0 || text_decode(text, err) < 0)
        return -1;
    const char *all = buffer_text(text);
    for (const char *start = all, *end; *start; start = end) {
        AUTO_BUFFER struct buffer document = {0};
        const struct node *object;
        unsigned line;
        end = next_document(start);
        buffer_append(&document, start, (size_t)(end - start));
        if (yaml_parse(import->arena, &document, &object, &line, err) < 0)
            return fail_within(err, "line %u", text_line_at(all, (size_t)(start - all)) + (line ? line - 1 : 0));
        if (add_object(import, object, "", err) < 0)
            return -1;
    }
    if (!import->classes)
        return fail(err, ERROR_INVALID_REQUEST,
                    "there is no RuntimeClass in it%s; give the output of `kubectl get runtimeclass -o yaml`",
                    import->notes.count ? " but runtier's own" : "");
    return 0;
}
