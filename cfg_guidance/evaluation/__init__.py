"""From a trained model to FID and Inception score."""
