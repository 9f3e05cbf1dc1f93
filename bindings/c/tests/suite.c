// The same tests run on both backends.

#include "check.h"

void data_tests(void), function_tests(void), graph_tests(void), kernel_tests(void), lifetime_tests(void);
void place_tests(void), rank_tests(void), waiting_tests(void);

int main(void) {
    data_tests();
    kernel_tests();
    function_tests();
    waiting_tests();
    graph_tests();
    place_tests();
    lifetime_tests();
    rank_tests();
    return summary();
}
