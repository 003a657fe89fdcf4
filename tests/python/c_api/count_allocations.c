/* count_allocations (run | picture) MODEL: prints how often ten frames call glibc's allocator. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tercel/c_api.h>

extern void* __libc_malloc(size_t);
extern void* __libc_memalign(size_t, size_t);

static long allocations;

void* malloc(size_t bytes) { return ++allocations, __libc_malloc(bytes); }
void* aligned_alloc(size_t alignment, size_t bytes) {
  return ++allocations, __libc_memalign(alignment, bytes);
}

static void check(TercelStatus status) {
  if (status == TERCEL_OK) return;
  fprintf(stderr, "%s\n", tercel_last_error());
  exit(1);
}

enum { kMost = 64, kWidth = 320, kHeight = 200, kWarmFrames = 2, kCountedFrames = 10 };

static TercelSession* session;
static TercelVision* vision;
static TercelTensor inputs[kMost], outputs[kMost];

static void run_tensors(void) {
  check(tercel_run(session, inputs, tercel_input_count(session), outputs, tercel_output_count(session)));
}

static void run_picture(void) {
  static uint8_t pixels[kHeight * kWidth * 4];
  const TercelPicture picture = {pixels, kWidth, kHeight, 0, TERCEL_PIXELS_RGBA, 90, 0};
  TercelClassification classes[kMost];
  TercelDetection boxes[kMost];
  int32_t count = 0;
  for (size_t i = 0; i < sizeof pixels; ++i) pixels[i] = (uint8_t)rand();
  check(tercel_vision_task(vision) == TERCEL_TASK_CLASSIFY
            ? tercel_classify(vision, &picture, classes, kMost, &count)
            : tercel_detect(vision, &picture, 0.01F, 0.45F, boxes, NULL, kMost, &count));
}

/* Sizes that may vary become 1 on the first axis and 64 on the others. */
static void make_inputs(void) {
  for (int i = 0; i < tercel_input_count(session); ++i) {
    TercelTensor* input = &inputs[i];
    check(tercel_input_type(session, i, input));
    input->bytes = sizeof(int64_t);
    for (int axis = 0; axis < input->rank; ++axis) {
      if (input->shape[axis] < 0) input->shape[axis] = axis == 0 ? 1 : 64;
      input->bytes *= input->shape[axis];
    }
    input->data = calloc(input->bytes, 1);
  }
}

int main(int argc, char** argv) {
  const TercelOptions options = {.threads = 1};
  if (argc != 3) return 2;
  check(tercel_session_open(argv[2], &options, &session));
  if (allocations == 0) return 3; /* The count would mean nothing. */
  const int pictures = strcmp(argv[1], "picture") == 0;
  if (pictures) check(tercel_vision_create(session, TERCEL_TASK_AUTOMATIC, &vision));
  if (!pictures) make_inputs();
  for (int frame = 0; frame < kWarmFrames + kCountedFrames; ++frame) {
    if (frame == kWarmFrames) allocations = 0;
    pictures ? run_picture() : run_tensors();
  }
  printf("%ld\n", allocations);
  return 0;
}
