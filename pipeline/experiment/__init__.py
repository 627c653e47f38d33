"""The state of an experiment (workdir, work plan, model staleness) and the steps that commands share."""
