/* The monitor's lists are singly linked, through a member named `next`. */
#pragma once

/* Takes an item out of a list. */
#define LIST_REMOVE(head, item) \
    do { \
        __typeof__(item) *link = &(head); \
        while (*link && *link != (item)) \
            link = &(*link)->next; \
        if (*link) \
            *link = (item)->next; \
    } while (0)
