"""Five shapes that each visit every position of a 12x12 frame four times: 2,200 frames."""

import numpy as np

from data_pipelines.scenes.sequences import Track

_SIZE = 12
# The tetrominoes that fill a 2x3 box. All have four pixels, so brightness does not identify them.
_SHAPES = np.array(
    [
        [[1, 1, 1], [0, 1, 0]],
        [[1, 1, 1], [1, 0, 0]],
        [[1, 1, 1], [0, 0, 1]],
        [[0, 1, 1], [1, 1, 0]],
        [[1, 1, 0], [0, 1, 1]],
    ]
)


def generate_tracks() -> list[Track]:
    """Returns each shape's sweeps down, up, rightwards and leftwards, a pixel a frame."""
    height, width = _SHAPES.shape[1:]
    corners = np.indices((_SIZE - height + 1, _SIZE - width + 1)).transpose(1, 2, 0)
    path: list[np.ndarray] = []
    for rotation_count in (0, 2, 3, 1):
        rows = np.rot90(corners, rotation_count)
        if path and (rows[0, 0] != path[-1]).any():  # Each sweep starts where the last one ended.
            rows = rows[:, ::-1]
        for index, row in enumerate(rows):
            path.extend(row[::-1] if index % 2 else row)

    frames = np.zeros((len(_SHAPES), len(path), _SIZE, _SIZE), np.uint8)
    for index, (top, left) in enumerate(path):
        frames[:, index, top : top + height, left : left + width] = 255 * _SHAPES
    position = (np.array(path)[:, ::-1] + (width / 2, height / 2)) / _SIZE
    return [Track(sequence, position, np.zeros((len(path), 0))) for sequence in frames]
