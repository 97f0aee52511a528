// A driver for the FPGA of driving.tg. It is a SOFTWARE MODEL: there is no FPGA behind it, and the
// host's CPU does the arithmetic. It shows where a real driver opens its board and moves its data.
//
//   cc -O2 -shared -fPIC -Ibindings/c/include examples/driver/planner.c -o libplanner.so -lm
//   tg run examples/driving.tg --target vehicle --driver libplanner.so -i camera=random -i lidar=random -i speed=12
//
// PLANNER_FAULT=absent rehearses a missing board, and PLANNER_FAULT=timeout one that stops answering.

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tegula_driver.h"

// Fixed when the circuit is synthesised.
enum { PATHS = 256, MOST_CELLS = 256 * 256 };

// The board's own memory.
typedef struct Board {
  float risk[MOST_CELLS];
} Board;

static int fail(TgDriverMessage *message, const char *why) {
  snprintf(message->text, sizeof message->text, "%s", why);
  return 1;
}

static int rehearses(const char *fault) {
  const char *asked = getenv("PLANNER_FAULT");
  return asked && strcmp(asked, fault) == 0;
}

static int open_board(const char *device, void **handle, TgDriverMessage *message) {
  (void)device;
  if (rehearses("absent")) return fail(message, "no board was found");
  *handle = malloc(sizeof(Board));
  return *handle ? 0 : fail(message, "out of memory");
}

// The circuit: it adds up the risk along each arc, and keeps the first of the safest.
static float safest_curvature(const Board *board, int ahead, int across) {
  float least = INFINITY, chosen = 0;
  for (int path = 0; path < PATHS; path++) {
    float bend = (float)(path - PATHS / 2) / (float)(PATHS * ahead), danger = 0;
    for (int row = 0; row < ahead; row++) {
      int column = across / 2 + (int)(bend * (float)(row * row));
      column = column < 0 ? 0 : column >= across ? across - 1 : column;
      danger += board->risk[row * across + column];
    }
    danger += fabsf(bend);
    if (danger < least) least = danger, chosen = bend;
  }
  return chosen;
}

// extern task plan(risk: f32[AHEAD, ACROSS]) -> (curvature: f32)
static int plan(void *handle, const TgDriverCall *call, TgDriverMessage *message) {
  Board *board = handle;
  const TgDriverTensor *risk = call->args, *curvature = call->results;
  if (call->arg_count != 1 || risk->elem != TG_ELEM_F32 || risk->rank != 2 || call->result_count != 1 ||
      curvature->elem != TG_ELEM_F32 || curvature->rank != 0)
    return fail(message, "`plan` must take an f32[AHEAD, ACROSS] and give an f32");
  if (risk->bytes == 0 || risk->bytes > sizeof board->risk || risk->shape[0] > 4096)
    return fail(message, "the grid does not fit the board");
  if (rehearses("timeout")) return fail(message, "the board did not answer");

  memcpy(board->risk, risk->data, risk->bytes);
  *(float *)curvature->data = safest_curvature(board, (int)risk->shape[0], (int)risk->shape[1]);
  return 0;
}

const TgDriver *tg_driver(uint32_t version) {
  static const char *const tasks[] = {"plan", NULL};
  static const TgDriver driver = {TG_DRIVER_VERSION, "fpga", tasks, open_board, plan, free};
  return version >= TG_DRIVER_VERSION ? &driver : NULL;
}
