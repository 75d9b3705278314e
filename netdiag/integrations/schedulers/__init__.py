"""One file for each scheduler, which reads the job from what that scheduler sets."""
