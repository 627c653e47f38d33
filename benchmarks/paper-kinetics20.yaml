# The paper's recipe, reduced to about an hour of extraction on 2 cores. docs/paper.md has the commands.
recipe: paper
detector: {name: detr, size: [320, 448], max_objects: 10}
gates: {beta: null, max_drop: 1}
