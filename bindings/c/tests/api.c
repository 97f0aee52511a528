// Uses every function of tegula.h, rightly and wrongly, on the plan of examples/levels.tg.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tegula.h"

#define CHECK(holds) \
    do { \
        if (!(holds)) { \
            fprintf(stderr, "%s:%d: %s\nlast error: %s\n", __FILE__, __LINE__, #holds, tg_last_error()); \
            exit(1); \
        } \
    } while (0)
#define OK(call) CHECK((call) == TG_STATUS_OK)
#define FAILS(call, status, text) CHECK((call) == TG_STATUS_##status && strstr(tg_last_error(), text))

typedef struct {
    TgInstance *instance;
    int code;
} Context;

static int doubles(TgCall *call, void *pointer) {
    Context *context = pointer;
    TgOperand operand;
    FAILS(tg_call_input(call, 1, &operand), ARGUMENT, "no parameter at position 1");
    FAILS(tg_instance_reset_state(context->instance), ARGUMENT, "in use");
    OK(tg_call_output(call, 0, &operand));
    CHECK(operand.elem == TG_ELEM_F32 && operand.bytes == 4 && operand.shape.rank == 0);
    *(float *)operand.data = 2.0f;
    return context->code;
}

static float loudness(TgInstance *instance) {
    float value;
    OK(tg_instance_get_state(instance, "loudness", &value, sizeof value));
    return value;
}

static TgPlan *test_loading(const char *path) {
    TgPlan *plan;
    FAILS(tg_plan_load("absent.tgp", &plan), IO, "absent.tgp");
    CHECK(plan == NULL);
    FAILS(tg_plan_load(NULL, &plan), ARGUMENT, "`path` is null");
    FAILS(tg_plan_load(path, NULL), ARGUMENT, "`out` is null");

    static char bytes[1 << 20];
    FILE *file = fopen(path, "rb");
    CHECK(file);
    size_t length = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    FAILS(tg_plan_from_memory(bytes, length - 1, &plan), PLAN, "cut short");
    OK(tg_plan_from_memory(bytes, length, &plan));
    memset(bytes, 0, length);

    TgTensorInfo info;
    CHECK(tg_plan_count(plan, TG_ROLE_STATE) == 1 && tg_plan_count(plan, 3) == 0 && tg_plan_count(NULL, 0) == 0);
    OK(tg_plan_tensor(plan, TG_ROLE_OUTPUT, 0, &info));
    CHECK(!strcmp(info.name, "levelled") && info.elem == TG_ELEM_F32 && info.bytes == 4 * 4096);
    CHECK(info.shape.rank == 1 && info.shape.extents[0] == 4096);
    FAILS(tg_plan_tensor(plan, TG_ROLE_INPUT, 1, &info), ARGUMENT, "no tensor 1");
    return plan;
}

static void test_wrong_arguments(TgInstance *instance, TgInput in, TgOutput out) {
    FAILS(tg_instance_run(NULL, &in, 1, &out, 1), ARGUMENT, "`instance` is null");
    FAILS(tg_instance_run(instance, NULL, 1, &out, 1), ARGUMENT, "`inputs` is null");
    FAILS(tg_instance_run(instance, &in, 1, NULL, 0), ARGUMENT, "is missing");
#define WITH(change, text) \
    do { \
        TgInput i = in; \
        TgOutput o = out; \
        change; \
        FAILS(tg_instance_run(instance, &i, 1, &o, 1), ARGUMENT, text); \
    } while (0)
    WITH(i.data = NULL, "`data` is null");
    WITH(o.data = NULL, "`data` is null");
    WITH(o.bytes -= 4, "expected 3 elements");
    WITH(o.bytes = (size_t)-4, "no buffer is");
    WITH(o.data = (char *)in.data + 8, "outputs[0] overlaps inputs[0]");
    WITH(i.data = (const char *)in.data + 1; i.bytes = 4, "multiple of 4");
    WITH(i.elem = 0, "no TgElem");
    WITH(i.elem = TG_ELEM_I32, "expected elements of type f32, found i32");
    WITH(i.name = "sample", "no input named `sample`");
    WITH(i.rank = 1, "`shape` is null");
    WITH(i.reserved = &in, "`reserved` is not null");
    WITH(o.reserved = &in, "`reserved` is not null");
}

int main(int argc, char **argv) {
    CHECK(argc == 2 && !strcmp(tg_last_error(), ""));
    unsigned major, minor, patch;
    CHECK(sscanf(tg_version(), "%u.%u.%u", &major, &minor, &patch) == 3);
    TgPlan *plan = test_loading(argv[1]);
    TgRuntime *runtime;
    TgInstance *instance;
    OK(tg_runtime_new(2, &runtime));
    OK(tg_instance_new(plan, runtime, &instance));
    tg_plan_free(plan);
    tg_runtime_free(runtime);

    float x[3] = {0.25f, -0.5f, 0.125f}, y[4] = {0, 0, 0, 9};
    TgInput in = {.elem = TG_ELEM_F32, .data = x, .bytes = sizeof x};
    TgOutput out = {.elem = TG_ELEM_F32, .data = y, .bytes = sizeof x};
    FAILS(tg_instance_run(instance, &in, 1, &out, 1), EXTERN, "has not supplied it");

    Context context = {instance, 0};
    FAILS(tg_instance_supply(instance, "gain", doubles, &context), ARGUMENT, "`choose_gain`");
    FAILS(tg_instance_supply(instance, "choose_gain", NULL, NULL), ARGUMENT, "`task` is null");
    OK(tg_instance_supply(instance, "choose_gain", doubles, &context));
    FAILS(tg_instance_attach(instance, "./no-such-driver.so"), DEVICE, "cannot load the driver");
    char warning[4] = "abc";
    FAILS(tg_instance_warning(instance, 0, warning, 0), ARGUMENT, "`text`");
    OK(tg_instance_warning(instance, 0, warning, sizeof warning));
    CHECK(warning[0] == 0);
    OK(tg_instance_set_priority(instance, 1));
    test_wrong_arguments(instance, in, out);

    TgShape shape;
    OK(tg_instance_resolve(instance, &in, 1));
    OK(tg_instance_output_shape(instance, 0, &shape));
    CHECK(shape.rank == 1 && shape.extents[0] == 3);
    OK(tg_instance_run(instance, &in, 1, &out, 1));
    CHECK(y[0] == 0.5f && y[1] == -1.0f && y[2] == 0.25f && y[3] == 9 && loudness(instance) == 0.5f);

    x[0] = 0.75f, context.code = 7;
    FAILS(tg_instance_run(instance, &in, 1, &out, 1), EXTERN, "it returned 7");
    x[0] = 3.0f, context.code = 0;
    FAILS(tg_instance_run(instance, &in, 1, &out, 1), ASSERT, "levels.tg:9:5: assertion failed");
    x[0] = 0.75f;
    OK(tg_instance_set_timeout(instance, 1));
    FAILS(tg_instance_run(instance, &in, 1, &out, 1), TIMED_OUT, "time-out");
    CHECK(loudness(instance) == 0.5f);

    OK(tg_instance_set_state(instance, "loudness", &x[0], 4));
    CHECK(loudness(instance) == 0.75f);
    FAILS(tg_instance_get_state(instance, "loudness", y, 8), ARGUMENT, "has 4 bytes, not 8");
    FAILS(tg_instance_set_state(instance, "loudness", y, 8), ARGUMENT, "expected 1 elements");
    OK(tg_instance_reset_state(instance));
    CHECK(loudness(instance) == 0.0f);

    tg_instance_free(instance);
    tg_instance_free(NULL);
    return 0;
}
