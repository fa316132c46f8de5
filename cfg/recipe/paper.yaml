# @package _global_
# The experiment's own training keys: Algorithm 1 with Adam, unless you have changed them.
