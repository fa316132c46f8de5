# DINOv2, from the Hugging Face hub or a folder. null is ViT-L/14, which published FD-DINOv2 figures use.
network: dinov2
weights: null
