#include "runtime/policy/placement.h"

#include <fnmatch.h>

bool matches_a_pattern(const struct names *patterns, const char *text)
{
    for (size_t i = 0; text && i < patterns->count; i++)
        if (fnmatch(patterns->items[i], text, 0) == 0)
            return true;
    return false;
}

static bool rule_matches(const struct oci_rule *rule, const struct placement_input *input)
{
    for (size_t i = 0; i < rule->annotation_keys.count; i++) {
        const char *value = node_text(input->annotations, rule->annotation_keys.items[i], NULL);
        if (!value || fnmatch(rule->annotation_values.items[i], value, 0) != 0)
            return false;
    }
    return (!rule->namespaces.count || matches_a_pattern(&rule->namespaces, input->namespace)) &&
           (!rule->images.count || matches_a_pattern(&rule->images, input->image));
}

static int raise_to_role(struct placement *placement, const struct role *role, const char *rule, struct error *err)
{
    if (!placement->tier || role->tier->rank > placement->tier->rank)
        *placement = (struct placement){.role = role, .tier = role->tier, .rule = rule};
    if (role->needs_approval)
        return fail(err, ERROR_ROLE_DENIED,
                    "the role %s, given by %s, needs approval, which an engine cannot wait for; use another role",
                    role->name, rule);
    return 0;
}

/*
 * Applies either the rules that a pod's author can influence, or the others. A rule that tests the image or an
 * annotation is of the first kind, even if it tests the namespace too.
 */
static int apply_rules(struct arena *arena, const struct policy *policy, const struct placement_input *input,
                       bool set_by_author, struct placement *placement, struct error *err)
{
    for (size_t i = 0; i < policy->oci_rule_count; i++) {
        const struct oci_rule *rule = &policy->oci_rules[i];
        if ((rule->images.count || rule->annotation_keys.count) == set_by_author && rule_matches(rule, input) &&
            raise_to_role(placement, rule->role, arena_format(arena, "oci[%zu]", i), err) < 0)
            return -1;
    }
    return 0;
}

static int follow_sandbox(const struct policy *policy, const struct placement_input *input, struct placement *placement,
                          struct error *err)
{
    long role = names_find(&policy->role_names, input->sandbox_role);
    long tier = names_find(&policy->tier_names, input->sandbox_tier);
    if (role < 0 || tier < 0)
        return fail(err, ERROR_ROLE_DENIED,
                    "its pod has the role %s and the tier %s, which %s no longer has; make the pod again",
                    input->sandbox_role, input->sandbox_tier, policy->name);
    *placement =
        (struct placement){.role = &policy->roles[role], .tier = &policy->tiers[tier], .rule = "its pod's sandbox"};
    return raise_to_role(placement, placement->role, "its pod's role", err);
}

static int set_floor(struct arena *arena, const struct policy *policy, const struct placement_input *input,
                     struct placement *placement, struct error *err)
{
    const char *named = input->named_role;
    long index = named ? names_find(&policy->role_names, named) : -1;
    if (named && index < 0)
        return fail(err, ERROR_ROLE_DENIED, "called as runtier-oci-%.100s, but %s has no such role; %s", named,
                    policy->name, SUGGEST(named, &policy->role_names));
    if ((named && raise_to_role(placement, &policy->roles[index], "the runtime's name", err) < 0) ||
        apply_rules(arena, policy, input, false, placement, err) < 0)
        return -1;
    if (placement->tier)
        return 0;
    if (!policy->default_role)
        return fail(err, ERROR_ROLE_DENIED,
                    "no namespace rule matches and %s has no default_role; add one, or use runtier-oci-ROLE",
                    policy->name);
    return raise_to_role(placement, policy->default_role, "default_role", err);
}

static int apply_tier_annotation(const struct policy *policy, const struct placement_input *input,
                                 struct placement *placement, struct error *err)
{
    const char *asked = node_text(input->annotations, TIER_ANNOTATION, NULL);
    long index = asked ? names_find(&policy->tier_names, asked) : -1;
    if (asked && index < 0)
        return fail(err, ERROR_INVALID_REQUEST, TIER_ANNOTATION ": unknown tier \"%.100s\"; %s", asked,
                    SUGGEST(asked, &policy->tier_names));
    if (asked && policy->tiers[index].rank > placement->tier->rank)
        *placement =
            (struct placement){.role = placement->role, .tier = &policy->tiers[index], .rule = TIER_ANNOTATION};
    return 0;
}

int placement_decide(struct arena *arena, const struct policy *policy, const struct placement_input *input,
                     struct placement *placement, struct error *err)
{
    *placement = (struct placement){0};
    if ((input->sandbox_tier && follow_sandbox(policy, input, placement, err) < 0) ||
        set_floor(arena, policy, input, placement, err) < 0 ||
        apply_rules(arena, policy, input, true, placement, err) < 0 ||
        apply_tier_annotation(policy, input, placement, err) < 0)
        return -1;
    if (input->sandbox_tier && (long)placement->tier->rank != names_find(&policy->tier_names, input->sandbox_tier))
        return fail(err, ERROR_TIER_DENIED,
                    "it needs the tier %s, by %s, but its pod's sandbox has the tier %s; annotate the pod with "
                    "%s: %s",
                    placement->tier->name, placement->rule, input->sandbox_tier, TIER_ANNOTATION,
                    placement->tier->name);
    return 0;
}
