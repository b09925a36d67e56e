"""The training step, loop and logs. Knows the task interface, and no task by name."""
