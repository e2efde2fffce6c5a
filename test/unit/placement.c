/* Where an engine's container goes, and how its command line is read. */
#include "runtime/policy/placement.h"
#include "cmd/oci/bundle/container_spec.h"
#include "cmd/oci/containers/command_line.h"
#include "runtime/base/node_edit.h"
#include "test/unit/support.h"

SUITE(placement);

#define ROLES \
    "roles: {r0: {tier: container}, r1: {tier: hardened}, r2: {tier: vm}, asks: {tier: vm, approval: terminal}}\n"

static int tier_for(const struct policy *policy, struct placement_input input)
{
    struct placement placement;
    return placement_decide(&test_arena, policy, &input, &placement, &err) < 0 ? -1 : (int)placement.tier->rank;
}

static const struct node *annotated(const struct node *others, const char *key, const char *value)
{
    return node_with(&test_arena, others, key, node_of_text(&test_arena, value));
}

static int higher(int first, int second)
{
    return first > second ? first : second;
}

Test(placement, the_operator_sets_the_floor_and_an_author_can_only_raise_it)
{
    static const char *const tiers[] = {"container", "hardened", "vm"};
    for (int round = 0; round < 150; round++) {
        int usual = (int)random_below(3), by_namespace = (int)random_below(3), by_image = (int)random_below(3);
        int by_both = (int)random_below(3), named = (int)random_below(4) - 1, asked = (int)random_below(4) - 1;
        bool in_namespace = random_below(2), has_image = random_below(2), has_annotation = random_below(2);
        const struct policy *policy =
            read_policy(FORMAT(ROLES "default_role: r%d\noci: [{match: {image: 'x/*'}, role: r%d},"
                                     " {match: {namespace: [a, 'n-*'], annotation: k=v*}, role: r%d},"
                                     " {match: {namespace: 'n-*'}, role: r%d}]",
                               usual, by_image, by_both, by_namespace));
        cr_assert(policy, "%s", err.message);
        const struct node *annotations = annotated(NULL, "k", has_annotation ? "value" : "other");
        struct placement_input input = {named < 0 ? NULL : FORMAT("r%d", named), in_namespace ? "n-1" : "m",
                                        has_image ? "x/y/z" : NULL,
                                        annotated(annotations, TIER_ANNOTATION, asked < 0 ? NULL : tiers[asked])};

        int floor = higher(named, in_namespace ? by_namespace : -1);
        int raised = higher(asked, higher(has_image ? by_image : -1, in_namespace && has_annotation ? by_both : -1));
        cr_assert_eq(tier_for(policy, input), higher(floor < 0 ? usual : floor, raised), "round %d", round);

        int sandbox = (int)random_below(3);
        input.sandbox_role = "r0";
        input.sandbox_tier = tiers[sandbox];
        cr_assert_eq(tier_for(policy, input), higher(floor, raised) > sandbox ? -1 : sandbox, "round %d", round);
    }
}

Test(placement, no_floor_and_approval_are_refusals)
{
    const struct policy *policy =
        read_policy(ROLES "oci: [{match: {image: x}, role: r0}, {match: {annotation: {k: '*'}}, role: asks}]");
    cr_assert_eq(tier_for(policy, (struct placement_input){.image = "x"}), -1);
    expect_contains(err.message, "no default_role");
    cr_assert_eq(tier_for(policy, (struct placement_input){"r2", .annotations = annotated(NULL, "k", "")}), -1);
    expect_contains(err.message, "needs approval");
    cr_assert(!read_policy(ROLES "oci: [{match: {}, role: r0}]"));
    cr_assert(!read_policy("runtime_classes: {c: {backend: runsc, oci: {accept: [privileged]}}}"));
}

Test(placement, an_author_cannot_pass_for_another_engine)
{
    AUTO_BUFFER struct buffer text = {0};
    struct container_spec spec;
    buffer_add(&text,
               "{\"annotations\": {\"io.kubernetes.cri-o.ContainerType\": \"sandbox\", "
               "\"io.kubernetes.pod.namespace\": \"real\", \"io.kubernetes.cri.sandbox-namespace\": \"forged\"}}");
    cr_assert(spec_parse(&test_arena, "id", &text, &spec, &err) == 0 && spec.part == POD_SANDBOX);
    expect_text(spec.input.namespace, "real");
    buffer_truncate(&text, text.length - 2);
    buffer_add(&text, ", \"io.kubernetes.cri.container-type\": \"sandbox\"}}");
    cr_assert_eq(spec_parse(&test_arena, "id", &text, &spec, &err), -1);
}

Test(placement, flags_are_read_as_runc_reads_them)
{
    struct command_line call;
    cr_assert_eq(command_line_parse(&test_arena, KEYS("-root=/r", "--debug=false", "run", "id", "-b", "--x", "-d=true"),
                                    &call, &err),
                 0);
    cr_assert(call.verb == VERB_RUN && flag_is_given(&call.flags, "detach") && !flag_is_given(&call.globals, "debug"));
    expect_text(flag_value(&call.flags, "bundle", ""), "--x");
    cr_assert_eq(command_line_parse(&test_arena, KEYS("exec", "-t", "id", "ls", "-d", "--", "x"), &call, &err), 0);
    cr_assert(call.operands.count == 5 && !flag_is_given(&call.flags, "detach"));
    for (int round = 0; round < 2000; round++) {
        const char *words[6] = {0};
        for (unsigned i = random_below(COUNT_OF(words)); i-- > 0;)
            words[i] =
                PICK("create", "kill", "exec", "help", "--", "-", "", "-b", "--bundle=", "--=", "--root", "-a=2", "id");
        if (command_line_parse(&test_arena, words, &call, &err) == 0 && call.verb < VERB_LIST &&
            !flag_is_given(&call.globals, "help"))
            cr_assert_gt(call.operands.count, 0);
    }
}
