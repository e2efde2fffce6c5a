#include "bundles/packaged_settings.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <nettle/base16.h>
#include <nettle/md5.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "runtime/base/files.h"
#include "runtime/base/path.h"
#include "runtime/base/text.h"

enum { HASH_LENGTH = 2 * MD5_DIGEST_SIZE, DATABASE_BYTES_MAX = 256 << 20, FILE_BYTES_MAX = 16 << 20, DEPTH_MAX = 8 };

/*
 * These configure the host rather than a job's programs. Python's sitecustomize only reports crashes, and would slow
 * every start.
 */
static const char *const left_out[] = {
    "/etc/runtier/*",     "/etc/alternatives/*",
    "/etc/systemd/*",     "/etc/init.d/*",
    "/etc/cron*",         "/etc/apparmor.d/*",
    "/etc/pam.d/*",       "/etc/ssh/*",
    "/etc/logrotate.d/*", "/etc/python3*/sitecustomize.py",
};

/*
 * Replacements for files that a program cannot do without, used if the host's was edited and its package keeps no other
 * copy.
 */
static const struct {
    const char *pattern, *text;
} substitutes[] = {
    {"/etc/java-*/security/java.security",
     "security.provider.1=SUN\nsecurity.provider.2=SunRsaSign\nsecurity.provider.3=SunEC\n"
     "security.provider.4=SunJSSE\nsecurity.provider.5=SunJCE\nsecurity.provider.6=SunJGSS\n"
     "security.provider.7=SunSASL\nsecurity.provider.8=XMLDSig\nsecurity.provider.9=SunPCSC\n"
     "security.provider.10=JdkLDAP\nsecurity.provider.11=JdkSASL\nsecurity.provider.12=SunPKCS11\n"
     "securerandom.source=file:/dev/random\nsecurerandom.strongAlgorithms=NativePRNGBlocking:SUN,DRBG:SUN\n"
     "keystore.type=pkcs12\nkeystore.type.compat=true\ncrypto.policy=unlimited\n"
     "security.overridePropertiesFile=true\npolicy.url.1=file:${java.home}/conf/security/java.policy\n"
     "policy.expandProperties=true\npolicy.allowSystemProperty=true\n"
     "ssl.KeyManagerFactory.algorithm=SunX509\nssl.TrustManagerFactory.algorithm=PKIX\n"
     "jdk.certpath.disabledAlgorithms=MD2, MD5, SHA1 jdkCA & usage TLSServer, RSA keySize < 1024, "
     "DSA keySize < 1024, EC keySize < 224\n"
     "jdk.jar.disabledAlgorithms=MD2, MD5, RSA keySize < 1024, DSA keySize < 1024\n"
     "jdk.tls.disabledAlgorithms=SSLv3, TLSv1, TLSv1.1, DTLSv1.0, RC4, DES, 3DES_EDE_CBC, MD5withRSA, "
     "DH keySize < 1024, EC keySize < 224, ECDH, anon, NULL\n"},
    {"/etc/ssl/openssl.cnf",
     "[req]\ndistinguished_name = name\nx509_extensions = v3_ca\n[name]\ncommonName = Common name\n"
     "[v3_req]\nbasicConstraints = CA:FALSE\n[v3_ca]\nsubjectKeyIdentifier = hash\n"
     "authorityKeyIdentifier = keyid:always,issuer\nbasicConstraints = critical,CA:true\n"},
    {"/etc/fonts/fonts.conf", "<fontconfig><dir>/usr/share/fonts</dir><dir>/usr/local/share/fonts</dir>"
                              "<dir prefix=\"xdg\">fonts</dir><cachedir prefix=\"xdg\">fontconfig</cachedir>"
                              "<include ignore_missing=\"yes\">conf.d</include></fontconfig>\n"},
};

struct package {
    const char *name, *architecture, *source;
    struct names conffiles; /* each "PATH HASH", perhaps with a word after it */
    bool is_installed;
};

struct search {
    struct arena *arena;
    struct package *packages;
    size_t package_count;
    struct config_file_list found;
};

/* Returns "" if the file cannot be read. */
static char *read_database(struct arena *arena, const char *path)
{
    AUTO_BUFFER struct buffer text = {0};
    struct error ignored;
    return arena_string(arena,
                        read_file(AT_FDCWD, path, DATABASE_BYTES_MAX, &text, &ignored) < 0 ? "" : buffer_text(&text));
}

static void read_packages(struct search *search)
{
    struct package *package = NULL;
    bool in_conffiles = false;
    char *rest = read_database(search->arena, DPKG_STATUS);
    for (char *line; (line = strsep(&rest, "\n"));) {
        if (starts_with(line, "Package: ")) {
            package = ARENA_PUSH(search->arena, search->packages, search->package_count);
            *package =
                (struct package){.name = strchr(line, ' ') + 1, .architecture = "", .source = strchr(line, ' ') + 1};
        }
        if (!package)
            continue;
        if (line[0] != ' ')
            in_conffiles = strcmp(line, "Conffiles:") == 0;
        else if (in_conffiles)
            names_add(search->arena, &package->conffiles, line + 1);
        char *value = strchr(line, ' ') ? strchr(line, ' ') + 1 : NULL;
        if (starts_with(line, "Status: "))
            package->is_installed = !ends_with(line, " config-files") && !ends_with(line, " not-installed");
        else if (starts_with(line, "Architecture: "))
            package->architecture = value;
        else if (starts_with(line, "Source: "))
            package->source = strsep(&value, " ");
    }
}

/* Returns whether every user of the host may read the file. */
static bool is_public(const char *path, struct stat *status)
{
    AUTO_FREE char *ancestor = xformat("%s", path);
    for (char *slash; (slash = strrchr(ancestor, '/')) && slash != ancestor;) {
        *slash = '\0';
        if (stat(ancestor, status) < 0 || !(status->st_mode & S_IXOTH))
            return false;
    }
    return stat(path, status) == 0 && (status->st_mode & S_IROTH);
}

/*
 * The file is read once, so the bytes that are checked are the bytes that the job gets, even if the file changes
 * meanwhile.
 */
static bool take_if_unchanged(struct search *search, const char *source, const char *path, const char *hash)
{
    AUTO_BUFFER struct buffer contents = {0};
    struct stat status;
    struct error ignored;
    if (!is_public(source, &status) || !S_ISREG(status.st_mode) ||
        read_file(AT_FDCWD, source, FILE_BYTES_MAX, &contents, &ignored) < 0)
        return false;
    struct md5_ctx context;
    uint8_t sum[MD5_DIGEST_SIZE];
    char hex[HASH_LENGTH];
    md5_init(&context);
    md5_update(&context, contents.length, (const uint8_t *)buffer_text(&contents));
    md5_digest(&context, sizeof(sum), sum);
    base16_encode_update(hex, sizeof(sum), sum);
    if (strncmp(hex, hash, HASH_LENGTH) != 0)
        return false;
    *ARENA_PUSH(search->arena, search->found.items, search->found.count) =
        (struct config_file){.path = path,
                             .link_target = NULL,
                             .bytes = arena_copy(search->arena, buffer_text(&contents), contents.length),
                             .length = contents.length,
                             .executable = status.st_mode & S_IXOTH};
    return true;
}

/*
 * Looks for a file with the same hash among those that the package, or another from the same source, has put in /usr.
 */
static bool take_original(struct search *search, const struct package *owner, const char *path, const char *hash)
{
    CLEANUP(arena_free) struct arena arena = {0};
    const char *wanted = arena_format(&arena, "%.*s  usr/", HASH_LENGTH, hash);
    for (const struct package *each = search->packages; each < search->packages + search->package_count; each++) {
        if (strcmp(each->source, owner->source) != 0)
            continue;
        char *sums = read_database(&arena, arena_format(&arena, "/var/lib/dpkg/info/%s.md5sums", each->name));
        if (!*sums)
            sums = read_database(
                &arena, arena_format(&arena, "/var/lib/dpkg/info/%s:%s.md5sums", each->name, each->architecture));
        char *line = strstr(sums, wanted), *name = line ? strstr(line, "usr/") : NULL;
        if (name && take_if_unchanged(search, arena_format(&arena, "/%s", strsep(&name, "\n")), path, hash))
            return true;
    }
    return false;
}

static bool is_wanted(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(left_out); i++)
        if (fnmatch(left_out[i], path, 0) == 0)
            return false;
    return starts_with(path, "/etc/") && !path_has_dot_dot(path);
}

static void take_conffile(struct search *search, const struct package *package, const char *entry)
{
    /* A path may have spaces in it. An entry with a word after its hash is no longer part of the package. */
    const char *hash = strrchr(entry, ' ');
    if (!hash || strlen(++hash) != HASH_LENGTH)
        return;
    const char *path = arena_copy(search->arena, entry, (size_t)(hash - 1 - entry));
    if (!is_wanted(path) || take_if_unchanged(search, path, path, hash) || take_original(search, package, path, hash))
        return;
    for (size_t i = 0; i < COUNT_OF(substitutes); i++)
        if (fnmatch(substitutes[i].pattern, path, 0) == 0)
            *ARENA_PUSH(search->arena, search->found.items, search->found.count) = (struct config_file){
                .path = path, .link_target = NULL, .bytes = substitutes[i].text, .length = strlen(substitutes[i].text)};
}

/* ucf also installs files that were generated from an administrator's answers, so only a copy in /usr is trusted. */
static void take_ucf_files(struct search *search)
{
    const char *hashes = read_database(search->arena, "/var/lib/ucf/hashfile");
    char *rest = read_database(search->arena, "/var/lib/ucf/registry");
    for (char *line; (line = strsep(&rest, "\n"));) {
        const char *name = strsep(&line, " \t"), *path = line ? line + strspn(line, " \t") : "";
        const char *noted = strstr(hashes, arena_format(search->arena, "  %s\n", path));
        if (!is_wanted(path) || !noted || noted - hashes < HASH_LENGTH)
            continue;
        for (size_t i = 0; i < search->package_count; i++)
            if (search->packages[i].is_installed && strcmp(search->packages[i].name, name) == 0 &&
                take_original(search, &search->packages[i], path, noted - HASH_LENGTH))
                break;
    }
}

static bool has_file(const struct search *search, const char *path)
{
    for (size_t i = 0; i < search->found.count; i++)
        if (strcmp(search->found.items[i].path, path) == 0)
            return true;
    return false;
}

/*
 * Packages enable a configuration file with a symlink, such as conf.d/20-xml.ini to xml.ini, and no database lists
 * those links. A link is copied only if it reveals nothing new: its target is visible to a job anyway, and its name is
 * the target's, perhaps with a numeric prefix.
 */
static void take_link(struct search *search, const char *path)
{
    struct stat status;
    AUTO_FREE char *target = realpath(path, NULL);
    if (!target || has_file(search, path) || !ends_with(basename(path), basename(target)))
        return;
    size_t rank_length = strlen(basename(path)) - strlen(basename(target));
    if (rank_length <= strlen("000-") && strspn(basename(path), "0123456789-_") >= rank_length &&
        (has_file(search, target) || (starts_with(target, "/usr/") && is_public(target, &status))))
        *ARENA_PUSH(search->arena, search->found.items, search->found.count) =
            (struct config_file){path, arena_string(search->arena, target)};
}

static void take_links(struct search *search, const char *path, int depth)
{
    struct stat status;
    struct names entries = {0};
    if (lstat(path, &status) < 0 || !is_wanted(path))
        return;
    if (S_ISLNK(status.st_mode))
        take_link(search, path);
    else if (S_ISDIR(status.st_mode) && (status.st_mode & S_IROTH) && (status.st_mode & S_IXOTH) && depth < DEPTH_MAX)
        list_directory(search->arena, AT_FDCWD, path, &entries);
    for (size_t i = 0; i < entries.count; i++)
        take_links(search, arena_format(search->arena, "%s/%s", path, entries.items[i]), depth + 1);
}

struct config_file_list packaged_settings(struct arena *arena)
{
    struct search search = {arena};
    read_packages(&search);
    for (size_t i = 0; i < search.package_count; i++)
        for (size_t j = 0; search.packages[i].is_installed && j < search.packages[i].conffiles.count; j++)
            take_conffile(&search, &search.packages[i], search.packages[i].conffiles.items[j]);
    take_ucf_files(&search);

    struct names directories = {0};
    for (size_t i = 0; i < search.found.count; i++) {
        const char *path = search.found.items[i].path, *end = strchr(path + strlen("/etc/"), '/');
        const char *directory = end ? arena_copy(arena, path, (size_t)(end - path)) : NULL;
        if (directory && !names_contain(&directories, directory))
            names_add(arena, &directories, directory);
    }
    for (size_t i = 0; i < directories.count; i++)
        take_links(&search, directories.items[i], 0);
    return search.found;
}
