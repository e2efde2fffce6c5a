#include "seccomp/bpf.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdbool.h>
#include <string.h>

static size_t length_of(const struct buffer *program)
{
    return program->length / sizeof(struct sock_filter);
}

static struct sock_filter instruction_at(const struct buffer *program, size_t index)
{
    struct sock_filter instruction;
    memcpy(&instruction, program->data + index * sizeof(instruction), sizeof(instruction));
    return instruction;
}

static bool is_fatal(uint32_t verdict)
{
    return verdict != SECCOMP_RET_ALLOW && (verdict & SECCOMP_RET_ACTION_FULL) != SECCOMP_RET_ERRNO;
}

static bool can_kill(const struct buffer *program)
{
    for (size_t i = 0; i < length_of(program); i++)
        if (instruction_at(program, i).code == (BPF_RET | BPF_K) && is_fatal(instruction_at(program, i).k))
            return true;
    return false;
}

/* Each return that is not final is turned into a jump past the program's end, and so to the next program. */
static void append_falling_through(struct buffer *out, const struct buffer *program, bool only_fatal_is_final)
{
    for (size_t i = 0, length = length_of(program); i < length; i++) {
        struct sock_filter instruction = instruction_at(program, i);
        bool final = only_fatal_is_final ? is_fatal(instruction.k) : instruction.k != SECCOMP_RET_ALLOW;
        if (instruction.code == (BPF_RET | BPF_K) && !final)
            instruction = (struct sock_filter)BPF_STMT(BPF_JMP | BPF_JA, (uint32_t)(length - i - 1));
        buffer_append(out, &instruction, sizeof(instruction));
    }
}

int bpf_chain(const struct buffer *programs, size_t count, struct buffer *out, struct error *err)
{
    static const struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    for (size_t i = 0; count > 1 && i < count; i++)
        if (can_kill(&programs[i]))
            append_falling_through(out, &programs[i], true);
    for (size_t i = 0; i < count; i++)
        append_falling_through(out, &programs[i], false);
    buffer_append(out, &allow, sizeof(allow));
    if (length_of(out) > BPF_MAXINSNS)
        return fail(err, ERROR_INVALID_POLICY,
                    "the seccomp filter needs %zu instructions, and the kernel takes %d; use fewer rules or profiles",
                    length_of(out), BPF_MAXINSNS);
    return 0;
}

static bool comparison_holds(struct sock_filter jump, uint32_t accumulator)
{
    switch (BPF_OP(jump.code)) {
    case BPF_JEQ:
        return accumulator == jump.k;
    case BPF_JGT:
        return accumulator > jump.k;
    case BPF_JGE:
        return accumulator >= jump.k;
    default:
        return (accumulator & jump.k) != 0;
    }
}

uint32_t bpf_evaluate(const struct buffer *program, uint32_t arch, int number, const uint64_t arguments[6])
{
    struct seccomp_data call = {.nr = number, .arch = arch};
    uint32_t accumulator = 0;
    memcpy(call.args, arguments, sizeof(call.args));
    for (size_t at = 0; at < length_of(program); at++) {
        struct sock_filter step = instruction_at(program, at);
        if (step.code == (BPF_RET | BPF_K))
            return step.k;
        if (step.code == (BPF_LD | BPF_W | BPF_ABS) && step.k <= sizeof(call) - sizeof(accumulator))
            memcpy(&accumulator, (const char *)&call + step.k, sizeof(accumulator));
        else if (step.code == (BPF_ALU | BPF_AND | BPF_K))
            accumulator &= step.k;
        else if (step.code == (BPF_JMP | BPF_JA))
            at += step.k;
        else if (BPF_CLASS(step.code) == BPF_JMP && BPF_SRC(step.code) == BPF_K)
            at += comparison_holds(step, accumulator) ? step.jt : step.jf;
        else
            break;
    }
    return SECCOMP_RET_KILL_PROCESS;
}
