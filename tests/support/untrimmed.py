"""Untrimmed videos as feature files, in each of which a few rows show its class."""

import numpy as np

EVENT_CLASSES = ("jump", "run")
EVENT_ROWS = 6
ROW_COUNT = 40
WIDTH = 8


def write_untrimmed_features(directory, train_count=6, val_count=2):
    """Write rgb/<id>.npy, videos.csv and events.csv, for a step of 1 s. The counts are per class, `normal` included."""
    generator = np.random.default_rng(0)
    (directory / "rgb").mkdir(parents=True)
    video_rows = ["id,label,split"]
    event_rows = ["id,label,start,end,split"]
    for class_index, label in enumerate((*EVENT_CLASSES, "normal")):
        for index in range(train_count + val_count):
            id = f"{label}{index}"
            split = "train" if index < train_count else "val"
            features = generator.normal(0, 0.3, (ROW_COUNT, WIDTH)).astype(np.float32)
            start = generator.integers(2, ROW_COUNT - EVENT_ROWS - 2)
            video_rows.append(f"{id},{label},{split}")
            if label in EVENT_CLASSES:
                features[start : start + EVENT_ROWS, 3 * class_index : 3 * class_index + 3] += 3
                event_rows.append(f"{id},{label},{start},{start + EVENT_ROWS},{split}")
            else:
                event_rows.append(f"{id},,,,{split}")
            np.save(directory / "rgb" / f"{id}.npy", features)
    (directory / "videos.csv").write_text("\n".join(video_rows))
    (directory / "events.csv").write_text("\n".join(event_rows))
    return directory
