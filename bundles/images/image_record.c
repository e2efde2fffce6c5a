#include "bundles/images/image_record.h"

#include "bundles/images/store.h"
#include "runtime/base/field.h"
#include "runtime/base/files.h"
#include "runtime/wire/layout.h"

enum { RECORD_BYTES_MAX = 1 << 20 };

void image_record_write(struct json *json, const struct image_record *record)
{
    json_string(json, "created", record->created);
    json_strings(json, "env", &record->env);
    json_integer(json, "uid", record->uid);
    json_integer(json, "gid", record->gid);
    json_string(json, "user", record->user);
    json_string(json, "workdir", record->workdir);
    json_integer(json, "layers", (int64_t)record->layers);
    json_integer(json, "entries", (int64_t)record->entries);
    json_integer(json, "bytes", (int64_t)record->bytes);
}

int image_record_read(struct arena *arena, int dir, struct image_record *record, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    const struct document document = {.name = STORE_RECORD, .code = ERROR_SYSTEM, .arena = arena};
    const struct node *tree;
    uint64_t uid = 0, gid = 0;
    *record = (struct image_record){0};
    if (read_file(dir, STORE_RECORD, RECORD_BYTES_MAX, &text, err) < 0 || json_parse(arena, &text, &tree, err) < 0)
        return fail_as(err, ERROR_SYSTEM, "the stored image is damaged, so remove it and import it again");
    struct field root = field_root(&document, tree);
    if (field_map(&root, NULL, err) < 0 || field_string(MEMBER(&root, "created"), &record->created, err) < 0 ||
        field_strings(MEMBER(&root, "env"), IMAGE_ENV_BYTES_MAX, &record->env, err) < 0 ||
        field_string(MEMBER(&root, "user"), &record->user, err) < 0 ||
        field_string(MEMBER(&root, "workdir"), &record->workdir, err) < 0 ||
        field_unsigned(MEMBER(&root, "uid"), SANDBOX_ID_COUNT - 1, &uid, err) < 0 ||
        field_unsigned(MEMBER(&root, "gid"), SANDBOX_ID_COUNT - 1, &gid, err) < 0 ||
        field_unsigned(MEMBER(&root, "layers"), INT64_MAX, &record->layers, err) < 0 ||
        field_unsigned(MEMBER(&root, "entries"), INT64_MAX, &record->entries, err) < 0 ||
        field_unsigned(MEMBER(&root, "bytes"), INT64_MAX, &record->bytes, err) < 0)
        return -1;
    record->uid = (uint32_t)uid;
    record->gid = (uint32_t)gid;
    return 0;
}
