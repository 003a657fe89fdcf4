// Draws boxes, labels and keypoints over a picture.

/** The limbs between COCO's 17 keypoints. */
const LIMBS = "0-1 0-2 1-3 2-4 5-6 5-7 7-9 6-8 8-10 5-11 6-12 11-12 11-13 13-15 12-14 14-16"
  .split(" ")
  .map((limb) => limb.split("-").map(Number));
const LEAST_POINT_SCORE = 0.5;

export const nameOf = ({ index, label }) => label || `class ${index}`;
export const percent = (score) => `${Math.round(100 * score)}%`;

function drawPose(context, keypoints, unit) {
  const isSeen = (point) => point[2] >= LEAST_POINT_SCORE;
  for (const ends of keypoints.length === 17 ? LIMBS.map((limb) => limb.map((i) => keypoints[i])) : []) {
    if (!ends.every(isSeen)) continue;
    context.beginPath();
    for (const [x, y] of ends) context.lineTo(x, y);
    context.stroke();
  }
  for (const [x, y] of keypoints.filter(isSeen)) {
    context.beginPath();
    context.arc(x, y, 2 * unit, 0, 2 * Math.PI);
    context.fill();
  }
}

export function drawResults(canvas, picture, results) {
  if (canvas.width !== picture.width || canvas.height !== picture.height) {
    Object.assign(canvas, { width: picture.width, height: picture.height });
  }
  const context = canvas.getContext("2d");
  context.clearRect(0, 0, canvas.width, canvas.height);
  context.drawImage(picture, 0, 0);
  const unit = Math.max(canvas.width, canvas.height, 400) / 240;
  Object.assign(context, {
    lineWidth: unit,
    font: `600 ${7 * unit}px system-ui, sans-serif`,
    textBaseline: "middle",
  });
  for (const result of results.filter(({ box }) => box).reverse()) {
    const [left, top, right, bottom] = result.box;
    context.strokeStyle = context.fillStyle = `hsl(${(result.index * 137 + 150) % 360} 85% 60%)`;
    context.strokeRect(left, top, right - left, bottom - top);
    drawPose(context, result.keypoints ?? [], unit);
    const text = `${nameOf(result)}: ${percent(result.score)}`;
    const width = context.measureText(text).width + 4 * unit;
    const [x, y] = [
      Math.max(Math.min(left - unit / 2, canvas.width - width), 0),
      Math.max(top - 10 * unit, 0),
    ];
    context.fillRect(x, y, width, 10 * unit);
    context.fillStyle = "black";
    context.fillText(text, x + 2 * unit, y + 5.3 * unit);
  }
}
