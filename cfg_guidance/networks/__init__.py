"""The U-Net and the small classifier."""
