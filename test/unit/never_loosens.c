/*
 * The property behind "a caller can only tighten". Policies and requests are drawn from a small model, in which every
 * limit is a level from 1 to 4, and each plan is held against what the model says without asking the planner.
 */
#include "test/unit/support.h"

SUITE(never_loosens);

enum { TIERS = 4, RULES = 3, LEVELS = 4, BITS = 3 };

static const char *const units[LIMIT_COUNT] = {"s", "Gi", "", "", "Mi", "Ki", "s"};
static const uint64_t unit_values[LIMIT_COUNT] = {1000, 1 << 30, 1000, 1, 1 << 20, 1 << 10, 1000};
static const char *const destinations[BITS] = {"a.test:443", "b.test:443", "10.0.0.1:5432"};
static const char *const secrets[BITS] = {"s0", "s1", "s2"};

enum filter { FILTER_UNSET, FILTER_DEFAULT, FILTER_FILE, FILTER_REPLACE, FILTER_KINDS };

struct level {
    unsigned max[LIMIT_COUNT]; /* 0 if unset */
    enum filter filter;
    const char *name;
};

struct model {
    struct level top, tiers[TIERS], role;
    unsigned role_tier, network, secrets;
    struct {
        unsigned condition, tier;
    } rules[RULES];
};

static const char *list_of(const char *const *names, unsigned chosen)
{
    struct names picked = {0};
    for (unsigned i = 0; i < BITS; i++)
        if (chosen & 1U << i)
            names_add(&test_arena, &picked, FORMAT("'%s'", names[i]));
    return FORMAT("[%s]", names_join(&test_arena, &picked, ", "));
}

static const char *draw_limits(unsigned *values, unsigned one_in, unsigned highest)
{
    struct names members = {0};
    for (enum limit_key key = 0; key < LIMIT_COUNT; key++)
        if ((values[key] = random_below(one_in) == 0 ? 1 + random_below(highest) : 0))
            names_add(&test_arena, &members, FORMAT("'%s': '%u%s'", limit_name(key), values[key], units[key]));
    return FORMAT("{%s}", names_join(&test_arena, &members, ", "));
}

static const char *draw_level(struct level *level, const char *name, unsigned one_in)
{
    level->name = name;
    level->filter = random_below(FILTER_KINDS);
    const char *filters[] = {"null", "default", FORMAT("/%s.json", name),
                             FORMAT("{path: /%s.json, replace: true}", name)};
    return FORMAT("max_limits: %s, seccomp: %s", draw_limits(level->max, one_in, LEVELS), filters[level->filter]);
}

static const struct policy *draw_policy(struct model *model)
{
    static const char *const conditions[] = {"network: true", "secrets: true", "language: sh"};
    AUTO_BUFFER struct buffer text = {0};
    *model = (struct model){.role_tier = random_below(TIERS)};
    model->network = random_below(1 << BITS);
    model->secrets = random_below(1 << BITS);
    buffer_format(&text, "{%s, default_role: r, tiers: [", draw_level(&model->top, "top", 1));
    for (unsigned i = 0; i < TIERS; i++)
        buffer_format(&text, "{name: t%u, runtime_classes: [runc], %s},", i,
                      draw_level(&model->tiers[i], FORMAT("t%u", i), 3));
    buffer_format(&text, "], roles: {r: {tier: t%u, %s, network: %s, secrets: %s}}, escalate: [", model->role_tier,
                  draw_level(&model->role, "r", 3), list_of(destinations, model->network),
                  list_of(secrets, model->secrets));
    for (unsigned i = 0; i < RULES; i++) {
        model->rules[i].condition = random_below(COUNT_OF(conditions));
        model->rules[i].tier = random_below(TIERS);
        buffer_format(&text, "{when: {%s}, tier: t%u},", conditions[model->rules[i].condition], model->rules[i].tier);
    }
    buffer_add(&text, "], secrets: {s0: {file: /a, env: A}, s1: {file: /b, env: B}, s2: {file: /c, env: C}}}");
    return read_policy(text.data);
}

struct asked {
    unsigned limits[LIMIT_COUNT], tier, network, secrets;
    bool shell;
    const char *text;
};

static struct asked draw_request(const struct model *model)
{
    struct asked asked = {.tier = model->role_tier, .network = model->network, .secrets = model->secrets};
    asked.shell = random_below(2);
    const char *text = FORMAT("{'code': '', 'language': '%s', 'limits': %s", asked.shell ? "SH" : "py",
                              draw_limits(asked.limits, 6, LEVELS + 1));
    if (random_below(2))
        text = FORMAT("%s, 'tier': 't%u'", text, asked.tier = random_below(TIERS));
    if (random_below(3) == 0)
        text = FORMAT("%s, 'network': %s", text, list_of(destinations, asked.network = random_below(1 << BITS)));
    if (random_below(3) == 0)
        text = FORMAT("%s, 'secrets': %s", text, list_of(secrets, asked.secrets = random_below(1 << BITS)));
    asked.text = FORMAT("%s}", text);
    return asked;
}

static bool filter_is_kept(const struct level *level, const struct plan *plan)
{
    bool has_file = names_contain(&plan->sandbox.seccomp.files, FORMAT("/%s.json", level->name));
    return (level->filter < FILTER_FILE || has_file) && (level->filter == FILTER_REPLACE || plan->sandbox.seccomp.base);
}

/* The tiers above the role's own that a rule or the request names, as bits. */
static unsigned raised_tiers(const struct model *model, const struct asked *asked)
{
    const bool facts[] = {asked->network != 0, asked->secrets != 0, asked->shell};
    unsigned raised = 1U << asked->tier;
    for (unsigned i = 0; i < RULES; i++)
        raised |= facts[model->rules[i].condition] ? 1U << model->rules[i].tier : 0;
    return raised & ~((2U << model->role_tier) - 1);
}

static unsigned ceiling(const struct model *model, unsigned raised, enum limit_key key)
{
    unsigned own = model->role.max[key], tier = model->tiers[model->role_tier].max[key];
    unsigned most = own ? own : tier ? tier : model->top.max[key];
    for (unsigned i = 0; i < TIERS; i++)
        if ((raised & 1U << i) && model->tiers[i].max[key] && model->tiers[i].max[key] < most)
            most = model->tiers[i].max[key];
    return most;
}

static void check_plan(const struct model *model, const struct asked *asked, const struct plan *plan)
{
    unsigned raised = raised_tiers(model, asked);
    const struct level *own_tier = &model->tiers[model->role_tier];
    cr_assert(plan->sandbox.tier->rank >= model->role_tier && raised >> plan->sandbox.tier->rank <= 1, "%s",
              asked->text);
    cr_assert(filter_is_kept(model->role.filter ? &model->role : own_tier->filter ? own_tier : &model->top, plan));
    for (unsigned i = 0; i < TIERS; i++)
        cr_assert(!(raised & 1U << i) || !model->tiers[i].filter || filter_is_kept(&model->tiers[i], plan));
    for (enum limit_key key = 0; key < LIMIT_COUNT; key++) {
        uint64_t value = plan->sandbox.limits.value[key];
        cr_assert(value > 0 && value <= ceiling(model, raised, key) * unit_values[key], "%s", asked->text);
        cr_assert(!asked->limits[key] || value == asked->limits[key] * unit_values[key], "quietly changed");
    }
    struct names network = destinations_as_names(&test_arena, &plan->sandbox.network);
    for (unsigned i = 0; i < BITS; i++) {
        cr_assert_eq(names_contain(&network, destinations[i]), (asked->network >> i) & 1);
        cr_assert_eq(names_contain(&plan->sandbox.secrets, secrets[i]), (asked->secrets >> i) & 1);
    }
}

Test(never_loosens, a_request_is_refused_exactly_when_it_asks_for_more_than_its_role)
{
    size_t allowed = 0, denied = 0;
    for (int round = 0; round < 150; round++) {
        struct model model;
        const struct policy *policy = draw_policy(&model);
        for (int attempt = 0; attempt < 30; attempt++) {
            struct asked asked = draw_request(&model);
            bool too_much =
                asked.tier < model.role_tier || (asked.network & ~model.network) || (asked.secrets & ~model.secrets);
            for (enum limit_key key = 0; key < LIMIT_COUNT; key++)
                too_much |= asked.limits[key] > ceiling(&model, raised_tiers(&model, &asked), key);

            const struct plan *plan = make_plan(policy, asked.text);
            cr_assert_eq(!plan, too_much, "round %d: %s: %s", round, asked.text, plan ? "allowed" : err.message);
            if (plan)
                check_plan(&model, &asked, plan);
            else
                cr_assert(err.code >= ERROR_ROLE_DENIED && err.code < ERROR_SYSTEM, "%s", err.message);
            allowed += plan != NULL;
            denied += plan == NULL;
        }
    }
    cr_assert(allowed > 800 && denied > 800, "%zu allowed, %zu denied", allowed, denied);
}
