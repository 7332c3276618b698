"""The conflict bound: a matching from below and a vertex cover from above."""
