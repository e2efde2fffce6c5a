/*
 * Compiles a profile to BPF. libseccomp generates the dispatch on the call's number, but of two rules that overlap it
 * keeps only one, which may be the one that allows. So when a call's outcome depends on its arguments, this file
 * generates the tests itself, with the strictest rule first.
 */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/base/files.h"
#include "seccomp/profile.h"

enum { PROGRAM_BYTES_MAX = 1 << 20 };

struct numbered_rule {
    int number;
    const struct seccomp_rule *rule;
};

/* This is the kernel's own order of actions: killing is lowest, and allowing highest. */
static int32_t action_rank(const struct seccomp_rule *rule)
{
    return (int32_t)(rule->action & SECCOMP_RET_ACTION_FULL);
}

static int by_call_then_strictest(const void *first, const void *second)
{
    const struct numbered_rule *left = first, *right = second;
    if (left->number != right->number)
        return left->number - right->number;
    if (action_rank(left->rule) != action_rank(right->rule))
        return action_rank(left->rule) < action_rank(right->rule) ? -1 : 1;
    return (left->rule > right->rule) - (left->rule < right->rule);
}

static void emit(struct buffer *out, int code, uint32_t operand, size_t if_true, size_t if_false)
{
    struct sock_filter instruction = BPF_JUMP((uint16_t)code, operand, (uint8_t)if_true, (uint8_t)if_false);
    buffer_append(out, &instruction, sizeof(instruction));
}

static bool is_ordering(const struct scmp_arg_cmp *condition)
{
    return condition->op != SCMP_CMP_EQ && condition->op != SCMP_CMP_NE && condition->op != SCMP_CMP_MASKED_EQ;
}

static size_t condition_length(const struct scmp_arg_cmp *condition)
{
    return condition->op == SCMP_CMP_MASKED_EQ ? 6 : 4 + is_ordering(condition);
}

/*
 * The emitted code falls through if the condition holds, and otherwise skips `rest` more instructions. BPF compares 32
 * bits at a time.
 */
static void emit_condition(struct buffer *out, const struct scmp_arg_cmp *condition, size_t rest)
{
    static const int low_tests[] = {
        [SCMP_CMP_EQ] = BPF_JEQ, [SCMP_CMP_NE] = BPF_JEQ, [SCMP_CMP_MASKED_EQ] = BPF_JEQ, [SCMP_CMP_GT] = BPF_JGT,
        [SCMP_CMP_LE] = BPF_JGT, [SCMP_CMP_GE] = BPF_JGE, [SCMP_CMP_LT] = BPF_JGE};
    bool is_masked = condition->op == SCMP_CMP_MASKED_EQ;
    bool is_negated = condition->op == SCMP_CMP_NE || condition->op == SCMP_CMP_LE || condition->op == SCMP_CMP_LT;
    uint64_t mask = condition->datum_a, value = is_masked ? condition->datum_b & mask : condition->datum_a;
    uint32_t low_half = (uint32_t)(offsetof(struct seccomp_data, args) + condition->arg * sizeof(uint64_t));
    size_t yes = is_negated ? rest : 0, no = is_negated ? 0 : rest, low_length = 2 + is_masked;

    emit(out, BPF_LD | BPF_W | BPF_ABS, low_half + sizeof(uint32_t), 0, 0);
    if (is_masked)
        emit(out, BPF_ALU | BPF_AND | BPF_K, (uint32_t)(mask >> 32), 0, 0);
    if (is_ordering(condition))
        emit(out, BPF_JMP | BPF_JGT | BPF_K, (uint32_t)(value >> 32), 1 + low_length + yes, 0);
    emit(out, BPF_JMP | BPF_JEQ | BPF_K, (uint32_t)(value >> 32), 0, low_length + no);
    emit(out, BPF_LD | BPF_W | BPF_ABS, low_half, 0, 0);
    if (is_masked)
        emit(out, BPF_ALU | BPF_AND | BPF_K, (uint32_t)mask, 0, 0);
    emit(out, BPF_JMP | low_tests[condition->op] | BPF_K, (uint32_t)value, yes, no);
}

static void emit_rule(struct buffer *out, const struct seccomp_rule *rule)
{
    size_t rest = 1;
    for (unsigned i = 0; i < rule->condition_count; i++)
        rest += condition_length(&rule->conditions[i]);
    for (unsigned i = 0; i < rule->condition_count; i++) {
        rest -= condition_length(&rule->conditions[i]);
        emit_condition(out, &rule->conditions[i], rest);
    }
    emit(out, BPF_RET | BPF_K, rule->action, 0, 0);
}

/*
 * Returns whether the rules list values of one argument with one action, such as a long list of ioctls. libseccomp
 * compiles those safely, with one instruction for each.
 */
static bool is_list_of_values(const struct numbered_rule *rules, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const struct seccomp_rule *rule = rules[i].rule, *first = rules[0].rule;
        if (rule->action != first->action || rule->condition_count != 1 || rule->conditions[0].op != SCMP_CMP_EQ ||
            rule->conditions[0].arg != first->conditions[0].arg)
            return false;
    }
    return true;
}

/*
 * No rule of a profile has the action TRACE, so TRACE(N) is used as a placeholder for a jump to instruction N of
 * `tests`.
 */
static int add_call(scmp_filter_ctx context, uint32_t default_action, const struct numbered_rule *rules, size_t count,
                    struct buffer *tests)
{
    const struct seccomp_rule *strictest = rules[0].rule;
    int number = rules[0].number, outcome = 0;
    if (strictest->condition_count == 0)
        count = 1;
    if (strictest->condition_count == 0 || is_list_of_values(rules, count)) {
        for (size_t i = 0; outcome == 0 && i < count && strictest->action != default_action; i++)
            outcome = seccomp_rule_add_array(context, strictest->action, number, rules[i].rule->condition_count,
                                             rules[i].rule->conditions);
        return outcome;
    }
    size_t start = tests->length / sizeof(struct sock_filter);
    if (start > SECCOMP_RET_DATA)
        return -E2BIG;
    for (size_t i = 0; i < count; i++)
        emit_rule(tests, rules[i].rule);
    emit(tests, BPF_RET | BPF_K, default_action, 0, 0);
    return seccomp_rule_add(context, SCMP_ACT_TRACE(start), number, 0);
}

static int add_calls(scmp_filter_ctx context, const struct seccomp_profile *profile, struct buffer *tests,
                     struct error *err)
{
    AUTO_FREE struct numbered_rule *rules = xcalloc(profile->rule_count + 1, sizeof(*rules));
    size_t count = 0;
    for (size_t i = 0; i < profile->rule_count; i++) {
        int number = seccomp_syscall_resolve_name(profile->rules[i].name);
        /* Negative numbers stand for calls that this architecture lacks. */
        if (number >= 0)
            rules[count++] = (struct numbered_rule){number, &profile->rules[i]};
    }
    qsort(rules, count, sizeof(*rules), by_call_then_strictest);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && rules[end].number == rules[first].number)
            end++;
        int outcome = add_call(context, profile->default_action, rules + first, end - first, tests);
        if (outcome < 0)
            return fail(err, ERROR_INVALID_POLICY, "%.300s: the rules for %.60s cannot be compiled (%s); use fewer",
                        profile->name, rules[first].rule->name, strerror(-outcome));
    }
    return 0;
}

static void append_linked(struct buffer *program, const struct buffer *calls, const struct buffer *tests)
{
    struct sock_filter instruction;
    for (size_t i = 0, length = calls->length / sizeof(instruction); i < length; i++) {
        memcpy(&instruction, calls->data + i * sizeof(instruction), sizeof(instruction));
        if (instruction.code == (BPF_RET | BPF_K) && (instruction.k & SECCOMP_RET_ACTION_FULL) == SECCOMP_RET_TRACE)
            emit(program, BPF_JMP | BPF_JA, (uint32_t)(length - i - 1) + (instruction.k & SECCOMP_RET_DATA), 0, 0);
        else
            buffer_append(program, &instruction, sizeof(instruction));
    }
    buffer_append(program, buffer_text(tests), tests->length);
}

static void release_context(scmp_filter_ctx *context)
{
    if (*context)
        seccomp_release(*context);
}

int profile_compile(const struct seccomp_profile *profile, struct buffer *program, struct error *err)
{
    AUTO_BUFFER struct buffer calls = {0}, tests = {0};
    CLEANUP(release_context) scmp_filter_ctx context = seccomp_init(profile->default_action);
    /* The calls are dispatched by a binary tree, because gVisor interprets the filter on every call. */
    if (!context || seccomp_attr_set(context, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_ERRNO(ENOSYS)) < 0 ||
        (profile->rule_count > 16 && seccomp_attr_set(context, SCMP_FLTATR_CTL_OPTIMIZE, 2) < 0))
        return fail(err, ERROR_SYSTEM, "libseccomp cannot compile %.300s on this kernel", profile->name);
    if (add_calls(context, profile, &tests, err) < 0)
        return -1;

    AUTO_CLOSE int exported = memfd_create("seccomp", MFD_CLOEXEC);
    if (exported < 0)
        return fail_errno(err, "cannot compile the seccomp filter");
    if (seccomp_export_bpf(context, exported) < 0 || lseek(exported, 0, SEEK_SET) < 0)
        return fail(err, ERROR_SYSTEM, "libseccomp cannot compile %.300s", profile->name);
    if (read_fd(exported, profile->name, PROGRAM_BYTES_MAX, &calls, err) < 0)
        return -1;
    append_linked(program, &calls, &tests);
    return 0;
}
