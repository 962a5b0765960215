/* The KV pages that can be shared, as a tree: the tokens on the way to a page are the prefix that
 * its keys and values were computed from. Tokens are compared themselves, so nothing can collide.
 */
#pragma once

#include "dispatch/dispatcher.h"

typedef struct Prefix {
    struct Prefix *parent, *first_child, *next_sibling;
    struct Prefix **link; /* what points to it among its siblings */
    tandem_token tokens[KV_PAGE_TOKENS];
    size_t count; /* only a whole page has children or users */

    /* For the page pool: */
    PagePlace place;
    int users;
    struct Prefix *older, *newer;
} Prefix;

typedef struct PrefixTree {
    Prefix root; /* the empty prefix */
    Prefix *nodes;
    size_t touched;
    Prefix *spare; /* by next_sibling */
} PrefixTree;

/* False if memory runs out. The tree must not move. */
bool prefix_tree_open(PrefixTree *tree, size_t capacity);
void prefix_tree_close(PrefixTree *tree);

/* The child that starts with most of these tokens, and how many; NULL if none starts with any. */
Prefix *prefix_best_child(const Prefix *parent, const tandem_token *tokens, size_t count,
                          size_t *matched);
/* The tree has room for it. */
Prefix *prefix_add(PrefixTree *tree, Prefix *parent, const tandem_token *tokens, size_t count);
void prefix_remove_leaf(PrefixTree *tree, Prefix *leaf);
