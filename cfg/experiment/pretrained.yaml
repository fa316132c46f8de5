# @package _global_
# Any model that checkpoint= names. Its file gives the size of the images, the sampler and T.
checkpoint: ???
