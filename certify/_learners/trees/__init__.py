"""Boosted trees that are trained on the boxes of the rows.

Sample
   | coding.py: a table as float32 features, with categories in an order that suits the labels
   | binning.py: each row's point and box as bins
Boxes
   | certify_kernels.boosting
FittedTrees     thresholds on those features, and scores that add up exactly      fitted.py
   | classifier.py predicts with them, xgboost_file.py saves them, and _models/trees/own.py reads them
"""
