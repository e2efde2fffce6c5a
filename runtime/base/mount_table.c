#include "runtime/base/mount_table.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "runtime/base/files.h"

enum { MOUNTINFO_MAX = 64 << 20 };

/* Takes one column, undoing the kernel's octal escapes. */
static const char *take_column(char **line)
{
    char *column = strsep(line, " ");
    if (!column)
        return "";
    char *out = column;
    for (const char *at = column; *at; at++) {
        if (at[0] == '\\' && strspn(at + 1, "01234567") >= 3) {
            *out++ = (char)((at[1] - '0') << 6 | (at[2] - '0') << 3 | (at[3] - '0'));
            at += 3;
        } else {
            *out++ = *at;
        }
    }
    *out = '\0';
    return column;
}

void mount_table_parse(struct arena *arena, char *text, struct mount_table *table)
{
    *table = (struct mount_table){0};
    for (char *line; (line = strsep(&text, "\n")) && *line;) {
        struct mount_entry *entry = ARENA_PUSH(arena, table->entries, table->count);
        entry->id = (int)strtol(take_column(&line), NULL, 10);
        take_column(&line);
        entry->device = take_column(&line);
        entry->root = take_column(&line);
        entry->point = take_column(&line);
        entry->options = take_column(&line);
        while (line && strcmp(take_column(&line), "-") != 0)
            continue;
        entry->type = take_column(&line);
        take_column(&line);
        entry->super_options = take_column(&line);
    }
}

int mount_table_read(struct arena *arena, struct mount_table *table, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    if (read_file(AT_FDCWD, "/proc/self/mountinfo", MOUNTINFO_MAX, &text, err) < 0)
        return -1;
    mount_table_parse(arena, arena_copy(arena, text.data, text.length), table);
    return 0;
}

const struct mount_entry *mount_table_find(const struct mount_table *table, const char *path)
{
    struct statx status;
    if (statx(AT_FDCWD, path, AT_NO_AUTOMOUNT | AT_STATX_DONT_SYNC, STATX_MNT_ID, &status) < 0)
        return NULL;
    for (size_t i = 0; (status.stx_mask & STATX_MNT_ID) && i < table->count; i++)
        if ((uint64_t)table->entries[i].id == status.stx_mnt_id)
            return &table->entries[i];
    errno = status.stx_mask & STATX_MNT_ID ? ENODEV : ENOSYS;
    return NULL;
}

bool mount_is_visible(const struct mount_table *table, const struct mount_entry *entry)
{
    return mount_table_find(table, entry->point) == entry;
}

bool mount_option_is_set(const char *options, const char *name)
{
    size_t length = strlen(name);
    for (const char *at = options; (at = strstr(at, name)); at++)
        if ((at == options || at[-1] == ',') && (!at[length] || at[length] == ','))
            return true;
    return false;
}
