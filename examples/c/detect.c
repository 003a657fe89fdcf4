/* Finds objects in raw video frames:
 *   ffmpeg -i clip.mp4 -s 1280x720 -f rawvideo -pix_fmt rgb24 - | ./detect yolo26n.onnx 1280 720
 */
#include <stdio.h>
#include <stdlib.h>
#include <tercel/c_api.h>

enum { kMostBoxes = 100 };

static void check(TercelStatus status) {
  if (status == TERCEL_OK) return;
  fprintf(stderr, "%s\n", tercel_last_error());
  exit(1);
}

int main(int argc, char** argv) {
  TercelPicture picture = {.format = TERCEL_PIXELS_RGB};
  if (argc != 4 || (picture.width = atoi(argv[2])) <= 0 || (picture.height = atoi(argv[3])) <= 0) {
    fprintf(stderr, "usage: %s MODEL WIDTH HEIGHT < frames.rgb\n", argv[0]);
    return 2;
  }
  TercelSession* session = NULL;
  TercelVision* vision = NULL;
  check(tercel_session_open(argv[1], NULL, &session));
  check(tercel_vision_create(session, TERCEL_TASK_AUTOMATIC, &vision));
  tercel_session_free(session);

  const size_t bytes = (size_t)picture.width * picture.height * 3;
  uint8_t* pixels = malloc(bytes);
  if (!pixels) return 1;
  picture.pixels = pixels;
  for (int frame = 0; fread(pixels, bytes, 1, stdin) == 1; ++frame) {
    TercelDetection boxes[kMostBoxes];
    int32_t count = 0;
    check(tercel_detect(vision, &picture, 0.25F, 0.45F, boxes, NULL, kMostBoxes, &count));
    for (const TercelDetection* box = boxes; box < boxes + count; ++box) {
      printf("frame %d: class %d %s %.2f at %.0f,%.0f to %.0f,%.0f\n", frame, box->index,
             tercel_vision_label(vision, box->index), box->score, box->left, box->top, box->right,
             box->bottom);
    }
  }
  free(pixels);
  tercel_vision_free(vision);
  return 0;
}
