#include "server/protocol/operations.h"

#define NEEDS(name, in_monitor, in_worker, ...) [name] = {__VA_ARGS__},

const struct operation_needs *operation_needs(unsigned operation)
{
    static const struct operation_needs table[] = {API_OPERATIONS(NEEDS)}, none;
    return operation < API_OPERATION_COUNT ? &table[operation] : &none;
}
