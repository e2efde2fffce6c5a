#include "runtime/result/connection_log.h"

#include <string.h>
#include <sys/param.h>

static const struct {
    const char *name, *advice;
} passages[PASSAGE_END] = {
    [PASSAGE_ALLOWED] = {"allowed", ""},
    [PASSAGE_UNRESOLVED] = {"unresolved", "the host finds no address for it; check the name, or add it to hosts"},
    [PASSAGE_UNREACHABLE] = {"unreachable", "the host could not connect to it, or lost the connection"},
    [PASSAGE_PROXY_REFUSED] = {"proxy_refused", "egress.proxy would not connect to it"},
    [PASSAGE_TLS_FAILED] = {"tls_failed", "its certificate or handshake was not accepted; see the route's ca_file"},
    [PASSAGE_NOT_LISTED] = {"not_listed", "to allow it, add it with its port to the role's network"},
    [PASSAGE_FORBIDDEN_ADDRESS] = {"forbidden_address",
                                   "its address is private or this host's; give that address in hosts, or as a range"},
    [PASSAGE_OTHER_NAME] = {"other_name", "it was asked for on a connection to another name"},
    [PASSAGE_MALFORMED] = {"malformed", "the broker could not tell whom the TLS hello or HTTP request was for"},
    [PASSAGE_TOO_MANY] = {"too_many", "the job has too many connections or names; see egress.max_connections"},
    [PASSAGE_METHOD] = {"method", "the route does not allow that method"},
    [PASSAGE_PATH] = {"path", "the route does not allow that path"},
};

const char *passage_name(enum passage passage)
{
    return passages[passage].name;
}

const char *passage_advice(enum passage passage)
{
    return passages[passage].advice;
}

bool passage_is_denial(enum passage passage)
{
    return passage >= PASSAGE_NOT_LISTED;
}

void ledger_add(struct ledger *ledger, const char *host, uint16_t port, enum passage passage)
{
    bool denied = passage_is_denial(passage);
    struct ledger_list *list = denied ? &ledger->denied : &ledger->allowed;
    for (size_t i = 0; i < list->count; i++) {
        struct ledger_entry *entry = &list->entries[i];
        if (entry->port == port && strcmp(entry->host, host) == 0 && (!denied || entry->passage == passage)) {
            entry->passage = passage == PASSAGE_ALLOWED ? entry->passage : passage;
            return;
        }
    }
    if (list->count == LEDGER_ENTRIES_MAX) {
        list->omitted += list->omitted < UINT32_MAX && (denied || passage == PASSAGE_ALLOWED);
        return;
    }
    struct ledger_entry *entry = &list->entries[list->count];
    *entry = (struct ledger_entry){.port = port, .passage = passage};
    snprintf(entry->host, sizeof(entry->host), "%s", host);
    list->count++;
}

static void clean_list(struct ledger_list *list, const struct mask *mask)
{
    list->count = MIN(list->count, LEDGER_ENTRIES_MAX);
    for (size_t i = 0; i < list->count; i++) {
        struct ledger_entry *entry = &list->entries[i];
        entry->host[sizeof(entry->host) - 1] = '\0';
        entry->host[strspn(entry->host, "abcdefghijklmnopqrstuvwxyz0123456789.-_:")] = '\0';
        entry->passage = entry->passage < PASSAGE_END ? entry->passage : PASSAGE_MALFORMED;
        mask_in_place(mask, entry->host, strlen(entry->host));
    }
}

void ledger_clean(struct ledger *ledger, const struct mask *mask)
{
    clean_list(&ledger->allowed, mask);
    clean_list(&ledger->denied, mask);
}

static void write_list(struct json *json, const char *key, const char *omitted_key, const struct ledger_list *list)
{
    json_list(json, key);
    for (size_t i = 0; list && i < list->count; i++) {
        const struct ledger_entry *entry = &list->entries[i];
        json_object(json, NULL);
        json_string(json, "host", entry->host);
        if (entry->port)
            json_integer(json, "port", entry->port);
        else
            json_null(json, "port");
        if (entry->passage != PASSAGE_ALLOWED)
            json_string(json, passage_is_denial(entry->passage) ? "reason" : "error", passage_name(entry->passage));
        json_object_end(json);
    }
    json_list_end(json);
    if (list && list->omitted)
        json_integer(json, omitted_key, list->omitted);
}

void ledger_write(struct json *json, const struct ledger *ledger, bool broker_lost)
{
    json_object(json, "network");
    write_list(json, "allowed", "allowed_omitted", ledger ? &ledger->allowed : NULL);
    write_list(json, "denied", "denied_omitted", ledger ? &ledger->denied : NULL);
    if (broker_lost)
        json_bool(json, "broker_lost", true);
    json_object_end(json);
}
