/* Image references in a policy, and the accounts of an image. */
#include "bundles/image.h"
#include "runtime/wire/accounts.h"
#include "test/unit/support.h"

SUITE(images);

#define HEX(digit) HEX8(HEX8(digit))
#define HEX8(text) text text text text text text text text
#define TRUSTED "sha256:" HEX("a")
#define SKETCHY "sha256:" HEX("b")
#define ITS_INDEX "sha256:" HEX("c")

static struct named_image stored[] = {
    {"py311", {HEX("a")}}, {"sketchy-tools", {HEX("b")}, {HEX("c")}}, {"tools", {HEX("b")}}};
static const struct image_catalog catalog = {stored, COUNT_OF(stored)};

/* The tier and the first digit of the digest, or the error's code. */
static const char *decide(const char *role_keys, const char *rule, const char *image)
{
    const struct policy *policy = read_policy(FORMAT("roles: {a: {tier: container, %s}}\ndefault_role: a\n"
                                                     "escalate: [{when: {image: '%s'}, tier: hardened}]\n",
                                                     role_keys, rule));
    const struct request *request = read_request(FORMAT("{'argv': ['true'], 'image': '%s'}", image));
    CLEANUP(plan_free) struct plan plan = {0};
    if (!policy || plan_make_with_catalog(&plan, policy, request, &catalog, &err) < 0)
        return error_code_name(err.code);
    return FORMAT("%s %.1s", plan.sandbox.tier->name, plan.sandbox.image_digest.hex);
}

Test(images, a_rule_holds_however_the_image_is_spelled)
{
    const char *const *spellings = KEYS("sketchy-tools", "tools", SKETCHY, ITS_INDEX, "py311@" SKETCHY);
    for (const char *const *asked = spellings; *asked; asked++) {
        for (const char *const *entry = KEYS("sketchy-*", "tools", SKETCHY, "x@" ITS_INDEX); *entry; entry++) {
            expect_text(decide("images: ['*']", *entry, *asked), "hardened b");
            expect_text(decide(FORMAT("images: ['%s']", *entry), "other", *asked), "container b");
        }
        expect_text(decide("image: py311, images: ['py*', '" TRUSTED "']", "other", *asked), "image_denied");
    }
    expect_text(decide("image: py311", SKETCHY, TRUSTED), "container a");
}

Test(images, a_digest_without_a_name_must_be_listed_itself)
{
    expect_text(decide("images: ['*']", "other", "sha256:" HEX("d")), "image_denied");
    expect_text(decide("images: ['sha256:" HEX("d") "']", "other", "sha256:" HEX("d")), "container d");
    expect_text(decide("image: 'py311@sha256:" HEX("d") "'", "other", "py311"), "image_denied");
}

Test(images, an_entry_that_can_match_nothing_is_a_mistake)
{
    for (const char *const *keys = KEYS("images: ['sha256:abc']", "image: 'py*'", "writable_root: true"); *keys; keys++)
        expect_text(decide(*keys, "other", "host"), "invalid_policy");
    expect_text(decide("", "sha256:*", "host"), "invalid_policy");
}

Test(images, a_backend_that_cannot_cap_a_root_refuses_one)
{
    const struct plan *plan = make_plan(read_policy("roles: {a: {tier: container, image: x, writable_root: true}}"),
                                        "{'role': 'a', 'argv': ['true']}");
    cr_assert_eq(image_check_backend(&plan->sandbox, &(struct backend){"able", .writable_root = true}, &err), 0);
    cr_assert_eq(image_check_backend(&plan->sandbox, &(struct backend){"unable"}, &err), -1);
    expect_contains(err.message, "roles.a.writable_root");
}

Test(images, the_images_variables_replace_only_the_defaults)
{
    const struct plan *plan = make_plan(read_policy("roles: {a: {tier: container}}"),
                                        "{'role': 'a', 'argv': ['true'], 'env': {'A': 'request'}}");
    struct names image = names_of(KEYS("PATH=/first", "A=image", "HOME=/root", "PATH=/last", "AB=image"));
    struct plan view = plan_with_image_env(&test_arena, plan, &image);
    expect_text(names_join(&test_arena, &view.process.env, " "),
                "PATH=/last AB=image HOME=/home/agent USER=agent "
                "LOGNAME=agent LANG=C.UTF-8 PYTHONUNBUFFERED=1 A=request");
}

static const char *ids_of(const char *user)
{
    struct account account;
    struct account_ids parsed;
    if (!accounts_find(&test_arena, "junk\n::\napp:x:7:8::/srv:\nbig:x:99999999999999999999:70000",
                       "staff:x:50:other,app\nown:x:8:app\napps:x:51:apps\n", user, &account))
        return "unknown";
    cr_assert(account_ids_parse(account_ids_format(&test_arena, &account.ids), &parsed));
    return FORMAT("%s %s", account_ids_format(&test_arena, &parsed), account.home);
}

Test(images, a_user_is_found_by_name_or_number)
{
    static const char *const cases[][2] = {{"", "0:0:0 /root"},      {"agent", "1000:1000:1000 /home/agent"},
                                           {"app", "7:8:8:50 /srv"}, {"7", "7:8:8:50 /srv"},
                                           {"9", "9:0:0 /"},         {"app:staff", "7:50:50 /srv"},
                                           {"9:3", "9:3:3 /"},       {"big", "65534:65534:65534 /"},
                                           {"absent", "unknown"},    {"app:absent", "unknown"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_text(ids_of(cases[i][0]), cases[i][1]);
}

Test(images, the_jobs_account_replaces_any_with_its_name_or_id)
{
    AUTO_BUFFER struct buffer table = {0};
    accounts_add_job(&table, "node:x:1000:\nagent:x:5:\n\nkept:x:6:", "root:x:0:", "agent:x:1000:");
    expect_text(buffer_text(&table), "root:x:0:\nkept:x:6:\nagent:x:1000:\n");
}
