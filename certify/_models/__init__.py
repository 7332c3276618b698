"""The adversarial risk of one model, from both sides. `problem.py` says how a kind of model plugs in."""
