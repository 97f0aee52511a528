// Runs the plan of levels.tg on a few blocks of audio:
//   tg build levels.tg -o levels.tgp && ./levels levels.tgp
#include <stdio.h>
#include <stdlib.h>

#include "tegula.h"

static void check(TgStatus status) {
    if (status != TG_STATUS_OK) {
        fprintf(stderr, "error: %s\n", tg_last_error());
        exit(1);
    }
}

static int choose_gain(TgCall *call, void *context) {
    TgOperand loudness, gain;
    if (tg_call_input(call, 0, &loudness) || tg_call_output(call, 0, &gain)) return 1;
    float wanted = *(const float *)context, heard = *(const float *)loudness.data;
    *(float *)gain.data = heard > 0.0f ? wanted / heard : 1.0f;
    return 0;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: levels PLAN.tgp\n");
        return 2;
    }
    TgPlan *plan;
    TgInstance *levels;
    float wanted = 0.5f;
    check(tg_plan_load(argv[1], &plan));
    check(tg_instance_new(plan, NULL, &levels));
    check(tg_instance_supply(levels, "choose_gain", choose_gain, &wanted));

    const float blocks[3][2] = {{0.25f, -1.0f}, {0.125f, 0.25f}, {0.125f, -0.0625f}};
    for (int block = 0; block < 3; block++) {
        float levelled[2];
        TgInput input = {.name = "samples", .elem = TG_ELEM_F32, .data = blocks[block], .bytes = sizeof levelled};
        TgOutput output = {.name = "levelled", .elem = TG_ELEM_F32, .data = levelled, .bytes = sizeof levelled};
        check(tg_instance_run(levels, &input, 1, &output, 1));
        printf("%g %g\n", levelled[0], levelled[1]);
    }

    tg_instance_free(levels);
    tg_plan_free(plan);
    return 0;
}
