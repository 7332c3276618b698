"""The results of the two papers, and the bounds that build on them. docs/papers.md lists each result.

`constructions/` and `experiments/` follow Paleka and Sanyal, and `backdoors/` follows Manoj and Blum.
`regions.py` and `tradeoff.py` measure the choice of a region and the floor with training errors.
`overclaiming.py` simulates how often each statistical sentence is false.
"""
