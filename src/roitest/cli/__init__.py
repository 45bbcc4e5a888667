"""The `roitest` command. Heavy imports stay inside commands, so that `--help` is quick."""
