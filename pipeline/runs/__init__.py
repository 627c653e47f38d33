"""Training and evaluation as the commands run them, each of which leaves a record in WORKDIR/runs.jsonl."""
