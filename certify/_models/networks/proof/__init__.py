"""Linear bound propagation, which bounds a ReLU network's risk from above. See docs/networks.md."""
