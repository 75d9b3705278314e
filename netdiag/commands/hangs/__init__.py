"""Look at a running job from outside, and say why it is hung."""
