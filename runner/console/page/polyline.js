// A path from left to right that leaves out the points which a straight line passes anyway.

const TOLERANCE = 0.15;

export class Polyline {
  path = new Path2D();
  #down = false;
  #fromX = 0;
  #fromY = 0;
  #x = 0;
  #y = 0;
  // The slopes from the last corner that pass every point since, within the tolerance.
  #least = 0;
  #most = 0;

  add(x, y) {
    if (!this.#down) {
      this.#down = true;
      this.path.moveTo(x, y);
      this.#corner(x, y);
    } else {
      const slope = (y - this.#fromY) / (x - this.#fromX);
      if (slope < this.#least || slope > this.#most) {
        this.path.lineTo(this.#x, this.#y);
        this.#corner(this.#x, this.#y);
      }
      const across = x - this.#fromX;
      this.#least = Math.max(this.#least, (y - TOLERANCE - this.#fromY) / across);
      this.#most = Math.min(this.#most, (y + TOLERANCE - this.#fromY) / across);
    }
    this.#x = x;
    this.#y = y;
  }

  /** End the line; the next point starts another. */
  lift() {
    if (this.#down) this.path.lineTo(this.#x, this.#y);
    this.#down = false;
  }

  #corner(x, y) {
    this.#fromX = x;
    this.#fromY = y;
    this.#least = -Infinity;
    this.#most = Infinity;
  }
}
