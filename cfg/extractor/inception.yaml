# torch-fidelity's port of the 2015 Inception network. null downloads the standard weights.
network: inception
weights: null
