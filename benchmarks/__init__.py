"""Speed and memory targets. Run these with nothing else running."""
