"""`--on slurm`: one batch job, or one step of the allocation that the runner is in."""
