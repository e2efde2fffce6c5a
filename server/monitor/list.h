/* The monitor's lists are singly linked, through a member named `next`. */
#pragma once

/* Takes an item out of a list, which must hold it. */
#define LIST_REMOVE(head, item) \
    do { \
        __typeof__(item) *link = &(head); \
        while (*link != (item)) \
            link = &(*link)->next; \
        *link = (item)->next; \
    } while (0)
