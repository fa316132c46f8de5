# @package _global_
# The experiment's own sampler and T.
protocol: paper
