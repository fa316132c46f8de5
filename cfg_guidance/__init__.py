"""An experiment runner for Ho & Salimans, "Classifier-Free Diffusion Guidance" (arXiv 2207.12598)."""

__version__ = "0.1.0"
