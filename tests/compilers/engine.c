// An engine in C: a list of additions and products over registers of one length.
#include <stdlib.h>
#include <string.h>

typedef struct {
  int length, step_count;
  int steps[16][3];  // Whether it multiplies, and its two registers. Each step fills a new one.
  const float* weight;
} Engine;

Engine* engine_new(int length, const float* weight) {
  Engine* engine = calloc(1, sizeof *engine);
  engine->length = length;
  engine->weight = weight;
  return engine;
}

void engine_add_step(Engine* engine, int multiplies, int x, int y) {
  memcpy(engine->steps[engine->step_count++], (int[]){multiplies, x, y}, sizeof engine->steps[0]);
}

void engine_run(const Engine* engine, const float* input, float* output) {
  for (int i = 0; i < engine->length; ++i) {
    float registers[18] = {input[i], engine->weight[i]};
    for (int s = 0; s < engine->step_count; ++s) {
      const float x = registers[engine->steps[s][1]], y = registers[engine->steps[s][2]];
      output[i] = registers[2 + s] = engine->steps[s][0] ? x * y : x + y;
    }
  }
}

void engine_free(Engine* engine) { free(engine); }
