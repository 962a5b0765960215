#include "runtime/prefix_tree.h"

#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"

bool prefix_tree_open(PrefixTree *tree, size_t capacity) {
    *tree = (PrefixTree){.nodes = calloc(capacity, sizeof(Prefix))};
    return tree->nodes != NULL;
}

void prefix_tree_close(PrefixTree *tree) {
    free(tree->nodes);
}

Prefix *prefix_best_child(const Prefix *parent, const tandem_token *tokens, size_t count,
                          size_t *matched) {
    Prefix *best = NULL;
    *matched = 0;
    count = MIN(count, KV_PAGE_TOKENS);
    for (Prefix *child = parent->first_child; child && *matched < count;
         child = child->next_sibling) {
        size_t same = 0;
        while (same < MIN(count, child->count) && child->tokens[same] == tokens[same]) {
            same++;
        }
        if (same > *matched) {
            best = child;
            *matched = same;
        }
    }
    return best;
}

Prefix *prefix_add(PrefixTree *tree, Prefix *parent, const tandem_token *tokens, size_t count) {
    Prefix *node = tree->spare ? tree->spare : &tree->nodes[tree->touched++];
    tree->spare = node->next_sibling;
    *node = (Prefix){parent, NULL, parent->first_child, &parent->first_child, .count = count};
    memcpy(node->tokens, tokens, count * sizeof *tokens);
    if (node->next_sibling) {
        node->next_sibling->link = &node->next_sibling;
    }
    parent->first_child = node;
    return node;
}

void prefix_remove_leaf(PrefixTree *tree, Prefix *leaf) {
    *leaf->link = leaf->next_sibling;
    if (leaf->next_sibling) {
        leaf->next_sibling->link = leaf->link;
    }
    leaf->next_sibling = tree->spare;
    tree->spare = leaf;
}
