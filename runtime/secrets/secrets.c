#include "runtime/secrets/secrets.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/files.h"
#include "runtime/base/trust.h"

enum { SECRET_BYTES_MAX = 32 << 10 };

static int read_source(const struct secret_source *source, struct buffer *text, struct error *err)
{
    if (source->variable) {
        const char *value = getenv(source->variable);
        if (!value)
            return fail(err, ERROR_SYSTEM,
                        "%.100s is not in runtier's environment; export it, and with sudo use --preserve-env=%.100s",
                        source->variable, source->variable);
        buffer_add(text, value);
        return 0;
    }
    if (check_not_writable_by_others(source->file, err) < 0 ||
        read_file(AT_FDCWD, source->file, SECRET_BYTES_MAX, text, err) < 0)
        return -1;
    /* Editors and `echo` end a file with a line break that is no part of the value. */
    for (const char *end = "\n\r"; *end && text->length && text->data[text->length - 1] == *end; end++)
        buffer_truncate(text, text->length - 1);
    return 0;
}

/* Leaves `*value` unchanged if it has the same text, so that the caller can detect a change by comparing pointers. */
static int read_value(struct secrets *secrets, const struct secret_source *source, bool for_header, const char **value,
                      struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    if (read_source(source, &text, err) < 0)
        return -1;
    if (text.length == 0 || text.length > SECRET_BYTES_MAX || strlen(text.data) != text.length)
        return fail(err, ERROR_SYSTEM, "its value must be text of 1 byte to 32 KiB, without a NUL");
    if (for_header && !is_header_text(text.data))
        return fail(err, ERROR_SYSTEM, "its value goes in a header, so it must be one line of printable ASCII");
    if (!*value || strcmp(*value, text.data) != 0)
        *value = arena_string(&secrets->arena, text.data);
    return 0;
}

static void make_mask(struct secrets *secrets)
{
    arena_free(&secrets->mask_arena);
    secrets->mask = (struct mask){0};
    for (const struct secret_value *item = secrets->items; item < secrets->items + secrets->count; item++) {
        /*
         * A route's value is not masked, because the job never gets it. Masking would tell a caller how much of a guess
         * at it was right.
         */
        if (item->secret->route || !item->secret->is_masked || !item->value)
            continue;
        mask_add(&secrets->mask_arena, &secrets->mask, item->value);
        for (size_t i = 0; i < item->earlier.count; i++)
            mask_add(&secrets->mask_arena, &secrets->mask, item->earlier.items[i]);
    }
}

static int read_values(struct secrets *secrets, const struct sandbox_plan *plan, bool were_seen, bool *changed,
                       struct error *err)
{
    for (struct secret_value *item = secrets->items; item < secrets->items + secrets->count; item++) {
        const char *old = item->value;
        if (read_value(secrets, &item->secret->source, item->secret->route != NULL, &item->value, err) < 0)
            return fail_as(err, ERROR_SECRET_UNAVAILABLE, "secrets.%s", item->secret->name);
        *changed |= item->value != old;
        if (item->value != old && were_seen && !names_contain(&item->earlier, old))
            names_add(&secrets->arena, &item->earlier, old);
    }
    const struct secret_source *credentials = &plan->policy->egress.proxy_credentials;
    const char *old = secrets->proxy_credentials;
    if (!(credentials->file || credentials->variable) || !plan_needs_broker(plan))
        secrets->proxy_credentials = NULL;
    else if (read_value(secrets, credentials, true, &secrets->proxy_credentials, err) < 0)
        return fail_as(err, ERROR_SECRET_UNAVAILABLE, "egress.proxy_credentials");
    *changed |= secrets->proxy_credentials != old;
    return 0;
}

int secrets_read_again(struct secrets *secrets, const struct sandbox_plan *plan, bool were_seen, bool *changed,
                       struct error *err)
{
    bool has_new_value = false;
    int outcome = read_values(secrets, plan, were_seen, &has_new_value, err);
    if (has_new_value)
        make_mask(secrets);
    *changed |= has_new_value;
    return outcome;
}

int secrets_read(struct secrets *secrets, const struct sandbox_plan *plan, struct error *err)
{
    const struct policy *policy = plan->policy;
    *secrets = (struct secrets){0};
    for (size_t i = 0; i < policy->secret_names.count; i++)
        if (names_contain(&plan->secrets, policy->secrets[i].name))
            ARENA_PUSH(&secrets->arena, secrets->items, secrets->count)->secret = &policy->secrets[i];
    return secrets_read_again(secrets, plan, false, &(bool){false}, err);
}

/* The order of the secrets is kept, since it gives each route its port. */
void secrets_change_policy(struct secrets *secrets, const struct policy *policy)
{
    for (size_t i = 0; i < secrets->count; i++)
        secrets->items[i].secret = policy_find_secret(policy, secrets->items[i].secret->name);
    make_mask(secrets);
}

void secrets_free(struct secrets *secrets)
{
    arena_free(&secrets->arena);
    arena_free(&secrets->mask_arena);
    *secrets = (struct secrets){0};
}
