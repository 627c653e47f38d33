# The paper's recipe, reduced to about an hour of extraction on 2 cores. docs/paper.md has the commands.
recipe: paper
frames: {count: 12}
schedule: [[12, 1], [12, 2], [12, 3], [12, 4]]  # as in the paper, the last gate has a third of the frames
detector: {name: detr, size: [320, 448], max_objects: 3}
gates: {beta: null, max_drop: 1}
