"""Follows a moving square by its edges. Run `pip install ./bindings/python` first."""

from pathlib import Path

import numpy as np
import tegula

HEIGHT, WIDTH, SIDE = 240, 320, 40


def main() -> None:
    edges = tegula.compile(
        Path(__file__).parent.parent / "edges.tg", dims={"H": HEIGHT, "W": WIDTH}
    )
    print(edges)

    # Bound once, each frame is read and written in place.
    frame = np.zeros((HEIGHT, WIDTH), np.float32)
    run = edges.bind(img=frame)
    strength = run.outputs["strength"]
    for left in range(20, 260, 60):
        frame[:] = 0
        frame[100 : 100 + SIDE, left : left + SIDE] = 1
        run()
        columns = np.flatnonzero(strength.max(axis=0) > 0.5)
        print(f"edges from column {columns[0]} to {columns[-1]}")
        assert (columns[0], columns[-1]) == (left - 1, left + SIDE)


if __name__ == "__main__":
    main()
