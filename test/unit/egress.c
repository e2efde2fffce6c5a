/* The broker's rules and parsers, as pure functions. Nothing here opens a socket. */
#include <sys/param.h>

#include "cmd/broker/parsers/address.h"
#include "cmd/broker/parsers/inspector.h"
#include "runtime/policy/route_rules.h"
#include "test/unit/support.h"

SUITE(egress);

static struct destination address(const char *text)
{
    struct destination read;
    cr_assert(destination_of_authority(&test_arena, strchr(text, ':') ? FORMAT("[%s]", text) : text, 80, &read), "%s",
              text);
    return read;
}

static bool is_public(const char *text)
{
    struct destination read = address(text);
    return address_is_public(&read);
}

static void expect_in_every_form(const char *ipv4, bool expected)
{
    struct destination read = address(ipv4);
    const uint8_t *bytes = read.address + 12;
    const char *hex = FORMAT("%02x%02x:%02x%02x", bytes[0], bytes[1], bytes[2], bytes[3]);
    for (const char *const *spelling =
             KEYS(ipv4, FORMAT("::ffff:%s", ipv4), FORMAT("64:ff9b::%s", hex), FORMAT("2002:%s::1", hex));
         *spelling; spelling++)
        cr_assert_eq(is_public(*spelling), expected, "%s", *spelling);
    for (const char *const *prefix = KEYS("::", "::ffff:0:", "64:ff9b:1::", "2001:0:1:2:3:4:"); *prefix; prefix++)
        cr_assert(!is_public(FORMAT("%s%s", *prefix, hex)), "%s%s", *prefix, hex);
}

Test(egress, special_addresses_are_not_public_in_any_spelling)
{
    for (const char *const *text =
             KEYS("0.0.0.0", "0.255.0.1", "10.0.0.0", "10.255.255.255", "100.64.0.0", "100.127.255.255", "127.0.0.1",
                  "127.255.0.1", "169.254.0.0", "169.254.169.254", "172.16.0.0", "172.31.255.255", "192.0.0.192",
                  "192.168.1.1", "198.18.0.1", "198.19.255.1", "224.0.0.1", "255.255.255.255", "168.63.129.16");
         *text; text++)
        expect_in_every_form(*text, false);
    for (const char *const *text = KEYS("9.255.255.255", "11.0.0.0", "100.63.255.255", "100.128.0.0", "128.0.0.0",
                                        "169.255.0.0", "172.15.255.255", "172.32.0.0", "192.0.2.1", "223.255.255.255");
         *text; text++)
        expect_in_every_form(*text, true);
    for (const char *const *text = KEYS("::", "::1", "fe80::1", "fec0::1", "fc00::1", "fd00:ec2::254", "ff02::1");
         *text; text++)
        cr_assert(!is_public(*text), "%s", *text);
    cr_assert(is_public("2001:db8::1") && is_public("2a00::1"));
}

Test(egress, a_range_gives_its_addresses_on_its_port_but_the_internet_gives_none)
{
    const struct destinations *ranges =
        &read_request("{'argv': ['a'], 'network': ['10.1.0.0/16:80', '10.2.0.0/16:81', '0.0.0.0/0:80', '[::/0]:80', "
                      "'[fd00::/8]:80', 'a.test:80']}")
             ->network;
    const char *const *texts =
        KEYS("10.1.2.3", "::ffff:10.1.2.3", "fd00::1", "10.2.0.1", "127.0.0.1", "::1", "2002:a01:203::");
    for (size_t i = 0; texts[i]; i++)
        cr_assert_eq(address_is_listed((const struct destination[]){address(texts[i])}, ranges), i < 3, "%s", texts[i]);
}

/*
 * Sends the bytes both whole and in random pieces, which must give the same outcome. Returns how many were let through.
 */
static size_t inspect(const char *bytes, size_t length, enum violation expected)
{
    size_t most = 0;
    for (int round = 0; round < 20; round++) {
        CLEANUP(inspector_free) struct inspector inspector = {.host = "a.test"};
        AUTO_BUFFER struct buffer out = {0};
        enum violation violation = VIOLATION_NONE;
        for (size_t at = 0, piece; at < length && !violation; at += piece) {
            piece = round ? 1 + random_below((unsigned)MIN(length - at, (size_t)round)) : length;
            if (piece <= inspector_may_skip(&inspector)) {
                inspector_skipped(&inspector, piece);
                buffer_append(&out, bytes + at, piece);
            } else {
                violation = inspect_client(&inspector, bytes + at, piece, &out);
            }
        }
        violation = violation ? violation : inspect_end(&inspector, &out);
        cr_assert_eq(violation, expected, "%d in round %d for %s", violation, round, bytes);
        cr_assert(memcmp(buffer_text(&out), bytes, out.length) == 0 && (violation || out.length == length), "%s",
                  bytes);
        most = MAX(most, out.length);
    }
    return most;
}

#define GOOD "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n"
#define POST "POST / HTTP/1.1\r\nHost: a.test\r\n"

static void expect_violation(enum violation expected, const char *const *texts)
{
    for (; *texts; texts++) {
        size_t passed = inspect(*texts, strlen(*texts), expected);
        cr_assert(!expected || !memmem(*texts, passed, "b.test\r\n", 8), "%s", *texts);
    }
}

Test(egress, every_request_on_a_connection_is_checked)
{
    expect_violation(VIOLATION_NONE,
                     KEYS(GOOD GOOD, "\r\n" GOOD "\r\n" GOOD, "GET / HTTP/1.0\r\n\r\n",
                          "GET http://A.test:80/x HTTP/1.1\r\nhost:\ta.test. \r\n\r\n",
                          POST "Content-Length: 14\r\n\r\nHost: b.test\r\n" GOOD,
                          POST "Transfer-Encoding: Chunked\r\n\r\nC;x=y\r\nHost: b.test\r\n0\r\n\r\n" GOOD,
                          "SSH-2.0-x\r\nHost: b.test\r\n", "GET key\r\n", "*1\r\n$4\r\nPING\r\n", "no line end",
                          "\x16"));
    expect_violation(VIOLATION_OTHER_NAME,
                     KEYS("GET / HTTP/1.1\r\nHost: b.test\r\n\r\n", GOOD "GET / HTTP/1.1\r\nHOST: b.test\r\n\r\n",
                          "\n\r\n \nGET / HTTP/1.1\r\nHost: b.test\r\n\r\n",
                          "GET / HTTP/1.1\r\nHost: 192.0.2.1\r\n\r\n",
                          "GET HTTP://b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n",
                          "CONNECT b.test:443 HTTP/1.1\r\nHost: a.test\r\n\r\n",
                          POST "Content-Length: 2\r\n\r\nxyGET / HTTP/1.1\r\nHost: b.test\r\n\r\n",
                          POST "Upgrade: websocket\r\n\r\nGET / HTTP/1.1\r\nHost: b.test\r\n\r\n"));
}

Test(egress, what_servers_read_in_different_ways_is_refused)
{
    expect_violation(VIOLATION_MALFORMED,
                     KEYS("GET /\r\nHost: b.test\r\n\r\n", "GET http://b.test/\n", "GET http://b.test/",
                          "GET / HTTP/1.1\r\n\r\n", " GET / HTTP/1.1\r\nHost: b.test\r\n\r\n",
                          "GET\t/\thttp/1.1\r\nHost: b.test\r\n\r\n", "GET / HTTP/1.1 \r\nHost: b.test\r\n\r\n",
                          "GET / HTTP/1.1\nHost: b.test\r\n\r\n", "GET / HTTP/1.1\r\nHost: b.test\r\n",
                          "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "GET https://b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n",
                          "GET http://a.test@b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n", GOOD "\x16\x03\x01\n",
                          POST "Host: b.test\r\n\r\n", POST " b.test\r\n\r\n", POST "Host : b.test\r\n\r\n",
                          POST "X: y\rHost: b.test\r\n\r\n", POST "Content-Length: +1\r\n\r\nx",
                          POST "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
                          POST "Transfer-Encoding: gzip, chunked\r\n\r\n",
                          POST "Transfer-Encoding: chunked\r\n\r\n1\nx",
                          POST "Transfer-Encoding: chunked\r\n\r\n10000000000000001\r\n",
                          POST "Transfer-Encoding: chunked\r\n\r\n0\r\nHost: b.test\r\n\r\n"));
    const char *long_line = FORMAT("GET /%70000s HTTP/1.1\r\nHost: b.test\r\n\r\n", "x");
    struct inspector inspector = {.host = "a.test"};
    AUTO_BUFFER struct buffer out = {0};
    cr_assert_eq(inspect_client(&inspector, long_line, strlen(long_line), &out), VIOLATION_MALFORMED);
    inspector_free(&inspector);
}

/* A hello with an extension for each name, in records of `size` bytes. */
static void add_hello(struct buffer *out, const char *const *names, char major_version, size_t size)
{
    AUTO_BUFFER struct buffer extensions = {0}, message = {0};
    for (; *names; names++) {
        char length = (char)strlen(*names);
        buffer_append(&extensions, (char[]){0, 0, 0, (char)(length + 5), 0, (char)(length + 3), 0, 0, length}, 9);
        buffer_add(&extensions, *names);
    }
    buffer_append(&message, (char[39]){1, 0, 0, (char)(43 + extensions.length), 3, 3}, 39);
    buffer_append(&message, (char[]){0, 2, 0x13, 1, 1, 0, 0, (char)extensions.length}, 8);
    buffer_append(&message, extensions.data, extensions.length);
    for (size_t at = 0; at < message.length; at += size) {
        size_t length = MIN(size, message.length - at);
        buffer_append(out, (char[]){22, major_version, 1, 0, (char)length}, 5);
        buffer_append(out, message.data + at, length);
    }
}

Test(egress, a_hello_is_checked_under_any_version_and_in_any_records)
{
    static const struct {
        const char *before;
        size_t length;
        bool after_hello;
        enum violation for_own;
    } settings[] = {
        {""},
        {"\0\0\0\x08\x04\xd2\x16\x2f", 8},
        {"\x14\x03\x03\0\x01\x01\x17\x03\x03\0\x01x", 12, true},
        {"\x15\0\0\0\x02\x01\x5a", 7, false, VIOLATION_MALFORMED},
        {"\x16\x03\x01\0\0", 5, false, VIOLATION_MALFORMED},
    };
    for (int round = 0; round < 200; round++) {
        size_t which = random_below(COUNT_OF(settings));
        bool own = random_below(2);
        AUTO_BUFFER struct buffer bytes = {0};
        if (settings[which].after_hello)
            add_hello(&bytes, KEYS("a.test"), 3, 99);
        buffer_append(&bytes, settings[which].before, settings[which].length);
        size_t start = bytes.length;
        add_hello(&bytes, KEYS(own ? "A.test" : "b.test"), (char)random_below(5), 1 + random_below(70));
        enum violation expected = settings[which].for_own || own ? settings[which].for_own : VIOLATION_OTHER_NAME;
        cr_assert(inspect(bytes.data, bytes.length, expected) <= start + TLS_RECORD_HEADER_BYTES || !expected);
    }
    AUTO_BUFFER struct buffer twice = {0}, nameless = {0};
    add_hello(&twice, KEYS("a.test", "b.test"), 3, 99);
    inspect(twice.data, twice.length, VIOLATION_MALFORMED);
    add_hello(&nameless, KEYS(NULL), 3, 99);
    inspect(nameless.data, nameless.length, VIOLATION_NONE);
}

Test(egress, a_route_takes_only_plain_paths_under_its_prefixes)
{
    struct route route = {.paths = names_of(KEYS("/v1/a", "/files/"))};
    for (const char *const *path = KEYS("/v1/a", "/v1/a/", "/v1/a?x=../..//", "/v1/a/b%2Fc", "/files/.profile",
                                        "/files/a..b", "/files/caf%C3%A9%20100%25");
         *path; path++)
        cr_assert(route_allows_path(&route, *path), "%s", *path);
    for (const char *const *path =
             KEYS("/v1/ab", "/v1", "/files", "/V1/a", "//v1/a", "/v1/a/..", "/v1/a/./b", "/v1/a//b", "/v1/a/%2e%2E/b",
                  "/v1/a/.%2e?x", "/v1/a/%2f", "/v1/a/x%2f..%2f..", "/v1/a/%252e%252e/b", "/v1/a/..;x/b",
                  "/v1/a/..%20/b", "/v1/a/x\\..\\..", "/v1/a/x%5c..", "/v1/a/%c0%ae%c0%ae/b", "/v1/a/%u002e",
                  "/v1/a/..%00", "/v1/a/x#", "/v1/a/%252525252e", "*", "");
         *path; path++)
        cr_assert(!route_allows_path(&route, *path), "%s", *path);
    cr_assert(route_drops_header("X_HTTP_Method-Override") && route_drops_header("Range") &&
              !route_drops_header("Accept"));
}

Test(egress, mistakes_in_the_policy_are_named)
{
    static const char *const mistakes[][2] = {
        {"secrets: {a: {file: a, route: {env: A, url: 'ftp://a.test'}}}", "route.url: write it as https://"},
        {"secrets: {a: {file: a, route: {env: A, url: 'http://a.test'}}}", "give a.test an address in hosts"},
        {"secrets: {a: {file: a, route: {env: A, url: 'http://10.0.0.1', ca_file: c}}}", "no certificate"},
        {"secrets: {a: {file: a, route: {env: A, url: 'http://10.0.0.1'}}}\negress: {proxy: 'http://p.test'}",
         "egress.direct"},
        {"secrets: {a: {file: a, route: {env: A, url: 'https://u:hunter2@a.test'}}}", "route.url"},
        {"secrets: {a: {file: a, route: {env: A, url: 'https://a.test', header: 'A: b'}}}", "route.header"},
        {"secrets: {a: {file: a, route: {env: A, url: 'https://a.test', paths: [v1]}}}", "route.paths"},
        {"secrets: {a: {file: a, route: {env: A, url: 'https://a.test', methods: []}}}", "route.methods"},
        {"secrets: {a: {file: a, env: A}, b: {file: b, env: A}}\nroles: {r: {tier: vm, secrets: [a, b]}}",
         "both set A"},
        {"secrets: {a: {file: a, route: {env: A, url: 'https://a.test'}}}\n"
         "roles: {r: {tier: vm, seccomp: strict, secrets: [a]}}",
         "strict"},
        {"egress: {proxy: 'http://u:hunter2@p.test:3128'}", "egress.proxy"},
        {"egress: {direct: ['a.test:1']}", "need a proxy"},
        {"egress: {max_connections: 0}", "max_connections"},
        {"hosts: {a.test: '10.0.0.1:80'}", "not an IP address"},
        {"roles: {r: {tier: vm, approval: {command: []}}}", "cannot be empty"},
    };
    for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
        cr_assert_null(read_policy(mistakes[i][0]), "%s", mistakes[i][0]);
        expect_contains(err.message, mistakes[i][1]);
        expect_lacks(err.message, "hunter2");
    }
}

Test(egress, no_other_variable_stands_in_for_a_secret)
{
    const struct policy *policy = read_policy("secrets: {a: {file: a, env: LANG}, b: {file: b, env: KEY}}\n"
                                              "roles: {r: {tier: vm, secrets: [a, b]}}\ndefault_role: r");
    struct names image = names_of(KEYS("KEY=placeholder", "LANG=C", "OWN=image"));
    struct plan plan =
        plan_with_image_env(&test_arena, make_plan(policy, "{'argv': ['a'], 'env': {'OWN': 'request'}}"), &image);
    cr_assert(plan_find_variable(&plan.process, "KEY") < 0 && plan_find_variable(&plan.process, "LANG") < 0);
    expect_text(plan.process.env.items[plan_find_variable(&plan.process, "OWN")], "OWN=request");
}

static void parse_as_everything(const char *bytes, size_t length)
{
    CLEANUP(inspector_free) struct inspector inspector = {.host = "a.test"};
    AUTO_BUFFER struct buffer out = {0}, reply = {0};
    struct dns_query query;
    struct destination destination;
    inspect_client(&inspector, bytes, length, &out);
    cr_assert(out.length <= length && memcmp(buffer_text(&out), bytes, out.length) == 0);
    packet_destination((const uint8_t *)bytes, length, &destination);
    if (dns_query_parse(bytes, length, &query)) {
        dns_append_reply(&reply, bytes, &query, DNS_OK, 1);
        cr_assert(reply.length <= length + 16 && (!query.name[0] || is_host_name(query.name)));
    }
}

Test(egress, damaged_messages_are_never_read_beyond_their_end)
{
    static const char query[] = "ab\1\0\0\1\0\0\0\0\0\0\1A\4test\0\0\1\0\1";
    AUTO_BUFFER struct buffer hello = {0};
    struct dns_query parsed;
    add_hello(&hello, KEYS("a.test"), 3, 99);
    cr_assert(dns_query_parse(query, sizeof(query) - 1, &parsed) && parsed.type == DNS_TYPE_A);
    expect_text(parsed.name, "a.test");
    const char *chunked = POST "Transfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n" GOOD;
    const struct bytes seeds[] = {
        {query, sizeof(query) - 1}, {buffer_text(&hello), hello.length}, {chunked, strlen(chunked)}};
    for (int round = 0; round < 30000; round++) {
        const struct bytes *seed = &seeds[round % COUNT_OF(seeds)];
        size_t length = random_below(4) ? seed->length : 1 + random_below((unsigned)seed->length);
        AUTO_FREE char *bytes = memcpy(xcalloc(length, 1), seed->data, length);
        for (unsigned changes = random_below(4); changes; changes--)
            bytes[random_below((unsigned)length)] = (char)random_below(random_below(2) ? 256 : 16);
        parse_as_everything(bytes, length);
    }
}
