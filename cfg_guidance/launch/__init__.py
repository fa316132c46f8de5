"""Running one command as many processes: under torchrun, and on Slurm."""
