"""The search for rows that span many dimensions: filter by lower bounds, then refine.

Each value is quantised to a one-byte *code*. Each row of codes is summarised in a short *sketch*, whose
distances are lower bounds. Batches of 512 similar queries walk a tree of the sketches together, so that a
leaf is read once for all of them. A pair must pass tests of rising cost:

    box of a node or leaf  ->  sketches  ->  codes  ->  values, summed in any order  ->  distance rule

Each of the first four discards only pairs that the rule would discard. Bytes are their own codes, so they
need neither of the last two tests. Codes are compared pair by pair or, where many rows of a leaf are left, a
tile at a time.

    quantisation.py    makes the codes, and bounds their error
    sketches.py        makes each kind of sketch, and chooses one by its cost on a sample
    projection.py      is the l2 sketch from principal components
    coarse.py          is the l2 sketch in small bytes, for AVX2
    index.py           builds the tree of sketches and all else that a search reads
    tiles.py           has the inner loops, from a few queries to the 64 rows of a leaf
    refinement.py      measures one pair from its values, roughly or by the rule
    search.py          is the entry point: SketchSearch walks the tree and refines the pairs that remain
"""
