"""Hydra configs and the figures printed in the paper."""
