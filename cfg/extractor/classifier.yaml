# A small classifier, trained once on the experiment's own data. Its scores compare only with each other.
network: classifier
weights: null
